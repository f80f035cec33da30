BIN := .venv/bin
# uv finds or fetches the Python of .python-version. If it is missing, any python3 installs it.
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --python .venv --compile-bytecode --constraints constraints.txt
export UV_SYSTEM_CERTS ?= 1

.PHONY: demo test test-all lint installs docs benchmark scores

.uv/bin/uv:
	@# Not from here, where pyenv would insist on the version that uv is yet to fetch.
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/pip install --quiet uv

.venv/created: .python-version | $(UV)
	$(UV) venv --quiet --clear
	touch $@

.venv/has-demo: pyproject.toml constraints.txt .venv/created
	$(INSTALL) --editable . rl_zoo3 requests
	touch $@

.venv/has-dev: pyproject.toml constraints.txt .venv/created
	$(INSTALL) --editable ".[dev]"
	touch $@

demo: .venv/has-demo
	$(BIN)/sb3-fa train --algo sarsa --env MountainCar-v0 --seed 0 --eval-freq 1000000 --log-interval -2
	$(BIN)/python examples/score.py sarsa MountainCar-v0

test: .venv/has-dev
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadfile -m "not exhaustive"

test-all: .venv/has-dev
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadfile

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

installs: | $(UV)
	UV="$(abspath $(UV))" tests/installs/run wheel sdist git

docs: .venv/has-dev
	$(BIN)/python docs/make_api.py

benchmark: .venv/has-dev
	$(BIN)/python -m benchmarks

scores: .venv/has-dev
	$(BIN)/python -m benchmarks.scores
	$(BIN)/python -m benchmarks.untuned
	$(BIN)/python -m benchmarks.offline
	$(BIN)/python -m benchmarks.offline --control
