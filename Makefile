PYTHON ?= python3
BIN = .venv/bin
# So that a bare `mlflow ui` contacts no other host either.
OFFLINE = MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=

.PHONY: demo test install-torch lint docs pipeline lock check-lock

demo: .venv/installed .git
	@$(BIN)/ropml run

test: .venv/installed
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup

# Optional, since the default Linux build takes several GB. Its tests skip without it, except in CI.
# pip, unlike uv, takes the CPU build from an index or directory in the user's pip configuration.
install-torch: .venv/installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt torch

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Build the manual into site/. A warning, a broken link or a missing anchor fails the build.
docs: .venv/installed
	$(BIN)/mkdocs build --strict

# Regenerate each dvc.yaml and params.yaml after a change to a stage, an import or a setting.
pipeline: .venv/installed
	$(BIN)/python -m ropml.commands.checkout

lock: .venv/installed
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header \
		--no-annotate --overrides tools/lock_overrides.txt pyproject.toml --output-file constraints.txt

# Resolve the lock for each supported Python version and platform.
check-lock: .venv/installed
	$(BIN)/python tools/check_lock.py

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) tools/check_platform.py
	@echo "Installing the locked dependencies into .venv"
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@grep -q MLFLOW $(BIN)/activate || echo 'export $(OFFLINE)' >> $(BIN)/activate
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	@$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--constraint constraints.txt --editable '.[dev]'
	@touch $@

# DVC needs a repository, which a downloaded archive lacks.
.git: | .venv/installed
	@$(BIN)/python -m ropml.commands.checkout --git
