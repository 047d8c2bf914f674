# make demo   annotate a simulated tissue and write an HTML report. Needs Python 3.11 or newer.
# make test   run the linters, mypy, pytest and testthat. Needs conda, mamba or micromamba.
#
# Each installs what it needs into a folder of its own, which you can move: make demo VENV=DIR, make test ENV=DIR.

PYTHON = python3
VENV = .venv
ENV = .env
CONDA = $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
TORCH = 2.13.0
export STAMAPPER_DATA ?= $(abspath ../shared)

BIN = $(abspath $(ENV))/bin
IN_ENV = PATH="$(BIN):$$PATH" RETICULATE_PYTHON="$(BIN)/python"

.PHONY: demo venv torch test env lint pytest testthat rpkg man

demo: venv
	"$(VENV)/bin/stamapper" demo

venv: $(VENV)/.engine
torch: $(VENV)/.torch

# pip's default torch for Linux brings several GB of CUDA. Without a GPU, take the CPU build: from pip's own sources
# where they have one, or else from PyTorch's index, which uv knows.
$(VENV)/.torch:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: pass PYTHON=...")'
	$(PYTHON) -m venv "$(VENV)"
	if [ "$$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then \
	    "$(VENV)/bin/pip" install --quiet 'torch==$(TORCH)+cpu' 2>/dev/null || { \
	        "$(VENV)/bin/pip" install --quiet uv && \
	        "$(VENV)/bin/uv" pip install --python "$(VENV)/bin/python" --torch-backend cpu torch; }; \
	fi
	touch $@

$(VENV)/.engine: $(VENV)/.torch python/pyproject.toml
	"$(VENV)/bin/pip" install --quiet --editable ./python
	touch $@

test: lint pytest testthat

env: $(ENV)/.engine $(ENV)/.bioconductor

$(ENV)/.packages: environment.yml
	@test -n "$(CONDA)" || { echo "R comes from conda-forge: install micromamba, mamba or conda first." >&2; exit 1; }
	CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$(CONDA)" env $(if $(wildcard $(ENV)/conda-meta),update,create) \
	    --quiet --prefix "$(abspath $(ENV))" --file environment.yml
	touch $@

$(ENV)/.engine: $(ENV)/.packages python/pyproject.toml
	$(IN_ENV) python -m pip install --quiet --no-deps --no-build-isolation --editable ./python
	touch $@

# conda-forge has no Bioconductor. Debian's builds take seconds; elsewhere BiocManager compiles them.
$(ENV)/.bioconductor: $(ENV)/.packages
	.ci/bioconductor "$(ENV)/lib/R/library" || $(IN_ENV) Rscript -e \
	    'BiocManager::install(c("SpatialExperiment", "BiocStyle"), update = FALSE); library(SpatialExperiment)'
	touch $@

rpkg: env
	$(IN_ENV) R CMD INSTALL --library="$(ENV)/lib/R/library" rpkg

lint: rpkg
	$(IN_ENV) ruff check
	$(IN_ENV) ruff format --check
	$(IN_ENV) mypy --config-file python/pyproject.toml
	$(IN_ENV) Rscript -e 'lints <- lapply(c("rpkg/R", "rpkg/tests", "vignettes", "benchmarks", ".ci"), lintr::lint_dir)' \
	    -e 'for (found in lints) print(found); quit(status = sum(lengths(lints)) > 0)'

pytest: env
	$(IN_ENV) python -m pytest

testthat: rpkg
	cd rpkg/tests && $(IN_ENV) Rscript testthat.R

# The help pages and NAMESPACE are committed, so that a plain clone builds. Run this after changing their comments.
man: env
	$(IN_ENV) Rscript -e 'roxygen2::roxygenise("rpkg")'
