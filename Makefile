.PHONY: demo test lint

demo: .venv/installed
	.venv/bin/recall-spark demo

test: .venv/installed-dev
	.venv/bin/pytest

lint: .venv/installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

.venv/installed: pyproject.toml constraints.txt
	scripts/setup.sh .venv -e .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt
	scripts/setup.sh .venv -e '.[dev]'
	@touch $@ .venv/installed
