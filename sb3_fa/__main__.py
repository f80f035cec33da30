from sb3_fa.zoo.cli import main

if __name__ == "__main__":
    main()
