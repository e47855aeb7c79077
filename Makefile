PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
# A fresh name, so that a second demo never meets the first.
RUN := demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: demo test test-slow test-lowest lint docs site install-dev

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.txt | .venv/pyvenv.cfg
	@echo "Installing. On Linux torch brings about 3 GB of CUDA; README.md has a CPU-only install."
	$(BIN)/pip install -r requirements.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml requirements.txt | .venv/pyvenv.cfg
	$(BIN)/pip install $(PIP_FLAGS) -r requirements.txt -e '.[dev]'
	touch $@ .venv/installed

install-dev: .venv/installed-dev

demo: .venv/installed
	$(BIN)/uedlab train --preset maze_fast --log_dir logs --xpid $(RUN) $(TRAIN_FLAGS)
	$(BIN)/uedlab eval logs/$(RUN) --benchmark maze12 --accumulator mean
	@echo "Pictures of the training levels: logs/$(RUN)/screenshots/"
	@echo "Learning curves: $(BIN)/tensorboard --logdir logs/$(RUN)"

docs: .venv/installed
	$(BIN)/python docs/make_flags.py

# The manual, in site/. Any broken link or misdocumented argument fails it.
site: install-dev
	$(BIN)/mkdocs build

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A file stays in one process, so its fixtures are made and its kernels compiled once.
test: install-dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

# gymnax asks for an older Gymnasium than it needs, so the pinned one is put back.
.venv/installed-simulators: .venv/installed-dev
	$(BIN)/pip install $(PIP_FLAGS) -e '.[simulators]'
	$(BIN)/pip install $(PIP_FLAGS) -r requirements.txt
	touch $@

test-slow: .venv/installed-simulators
	$(BIN)/pytest -m slow

# The lowest versions that pyproject.toml allows, in an environment of their own.
test-lowest: install-dev
	$(BIN)/pip install uv
	$(BIN)/uv venv --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --python .venv-lowest --resolution lowest-direct -e . -r pyproject.toml --extra dev
	$(BIN:.venv/%=.venv-lowest/%)/pytest -n auto --maxprocesses 4 --dist loadfile
