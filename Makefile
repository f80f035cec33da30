PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint installs docs benchmark scores

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/sb3-fa train --algo sarsa --env MountainCar-v0 --seed 0 --eval-freq 1000000 --log-interval -2
	$(BIN)/python examples/score.py sarsa MountainCar-v0

test: $(INSTALLED)
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

installs: $(INSTALLED)
	tests/installs/run wheel sdist git oldest

docs: $(INSTALLED)
	$(BIN)/python docs/make_api.py

benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks

scores: $(INSTALLED)
	$(BIN)/python -m benchmarks.scores
