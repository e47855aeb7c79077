PYTHON ?= python3
BIN := .venv/bin
# A fresh name, so that a second demo never meets the first.
RUN := demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: demo test test-slow lint docs install-dev

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/pip install --quiet -r requirements.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/pip install --quiet -r requirements.txt -e '.[dev]'
	touch $@ .venv/installed

install-dev: .venv/installed-dev

demo: .venv/installed
	$(BIN)/uedlab train --preset maze_fast --log_dir logs --xpid $(RUN) $(TRAIN_FLAGS)
	$(BIN)/uedlab eval --base_path logs --xpid $(RUN) --benchmark maze12 --accumulator mean
	@echo "Pictures of the training levels: logs/$(RUN)/screenshots/"
	@echo "Learning curves: $(BIN)/tensorboard --logdir logs/$(RUN)"

docs: .venv/installed
	$(BIN)/python docs/make_flags.py

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: install-dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup

test-slow: install-dev
	$(BIN)/pytest -m slow
