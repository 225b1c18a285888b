# Each target does its own set-up, in $(VENV). It needs only Python 3.11+.
VENV ?= .venv
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; \
	done)

BIN = $(VENV)/bin
INSTALL = "$(BIN)/python" -m pip install --quiet --disable-pip-version-check -c constraints.txt
PINS = pyproject.toml constraints.txt

# Tests with one of these markers need one of the programs named for it. Where none is installed
# they are left out, except in CI, where they fail.
TOOL_MARKERS = browser prometheus postgres maven kustomize
kustomize_PROGRAMS = kustomize
postgres_PROGRAMS = postgres
maven_PROGRAMS = mvn
prometheus_PROGRAMS = prometheus
browser_PROGRAMS = $(if $(CHROMIUM),"$(CHROMIUM)") chromium chromium-browser google-chrome
installed = $(shell for program in $($(1)_PROGRAMS); do command -v "$$program" || :; done)
LEFT_OUT = $(if $(CI),,$(strip $(foreach m,$(TOOL_MARKERS),$(if $(call installed,$(m)),,$(m)))))
SELECTION = $(if $(LEFT_OUT),-m "not ($(subst $() , or ,$(LEFT_OUT)))")

.PHONY: demo test test-bounds lint docs compiled java constraints

demo: java
	@"$(BIN)/stream-nb" demo $(ARGS)

# With worksteal, one process begins at the slow tests near the end, and the others join it.
test: $(VENV)/.has-test java compiled
	@$(foreach m,$(LEFT_OUT),echo "Leaving out the $(m) tests: found none of" $($(m)_PROGRAMS) >&2;)
	"$(BIN)/python" -m pytest -n 3 --dist worksteal $(SELECTION) $(ARGS)

# The quick tests, with every index checked. Such kernels are cached apart from the usual ones.
test-bounds: $(VENV)/.has-test
	NUMBA_BOUNDSCHECK=1 $(MAKE) compiled
	NUMBA_BOUNDSCHECK=1 "$(BIN)/python" -m pytest -p support.shares $(ARGS)

# Once, or every process that the tests start would compile for itself.
compiled: $(VENV)/.has-runtime
	@"$(BIN)/python" -m compileall -q stream_nb consumers
	@"$(BIN)/stream-nb" compile

lint: $(VENV)/.has-lint
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	@# import-linter reads folders, so it gets a copy with consumers/ in its installed place.
	@rm -rf build/imports && mkdir -p build/imports
	@cp -R stream_nb pyproject.toml build/imports && cp -R consumers build/imports/stream_nb
	cd build/imports && "$(abspath $(BIN))/lint-imports" --no-cache

# Writes the generated parts of docs/reference/. A test fails while they are stale.
docs: $(VENV)/.has-runtime
	"$(BIN)/python" docs/generate.py

# The local broker runs on the machine's Java where that is new enough.
java: $(VENV)/.has-runtime
	@"$(BIN)/python" -c 'from stream_nb.consumers.dev.java import find_java; find_java()' \
		2>/dev/null || { echo "Found no Java 17+: adding one to $(VENV)" >&2; $(INSTALL) -e '.[java]'; }

# Pins the newest versions that the oldest supported Python can install. Needs uv.
constraints:
	uv pip compile pyproject.toml --quiet --all-extras --python-version 3.11 --upgrade \
		--no-header --no-annotate --output-file constraints.txt

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Found no Python 3.11+: name one with PYTHON=..." >&2; exit 1; }
	"$(PYTHON)" -m venv "$(VENV)"

$(VENV)/.has-runtime: $(PINS) | $(BIN)/pip
	@echo "Installing stream-nb and its dependencies into $(VENV)" >&2
	@$(INSTALL) -e .
	@touch "$@"

$(VENV)/.has-test: $(VENV)/.has-runtime
	@echo "Installing the test tools into $(VENV)" >&2
	@$(INSTALL) -e '.[test]'
	@touch "$@"

# mypy reads the types of packages in the test extra.
$(VENV)/.has-lint: $(VENV)/.has-runtime
	@echo "Installing the lint and test tools into $(VENV)" >&2
	@$(INSTALL) -e '.[lint,test]'
	@touch "$@" "$(VENV)/.has-test"

# Two pips at once would corrupt the environment.
.NOTPARALLEL:
