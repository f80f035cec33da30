"""SB3's DQN, extended one job at a time: its policy, its replay, acting, and learning."""
