# Python for the MCP and Inspect tests, and its linters. Each set of packages has
# a virtual environment under .cache, made again when its pins change.

MCP_CLIENT_PINS = mcp==2.4.1
INSPECT_PINS = inspect_ai==0.3.298 grpcio==1.86.1 protobuf==7.37.1 googleapis-common-protos==1.76.0 pytest==9.2.0
PYTHON_LINT_PINS = ruff==0.17.8 mypy==2.5.0 types-grpcio==1.85.0.20261028 types-protobuf==7.37.0.20261218 types-PyYAML==6.0.12.20261223
# Generated code needs a runtime as new as its protoc, so this one is old on purpose.
PYTHON_PROTOC_PINS = grpcio-tools==1.71.2

INSPECT_PACKAGE = integrations/inspect
INSPECT_API = $(INSPECT_PACKAGE)/src/inspect_glovebox/_api
FRESH_MESSAGES = .cache/python-protoc/glovebox/v1
PYTHON_FILES = $(shell git ls-files --cached --others --exclude-standard '*.py')
RUFF_FLAGS = --config integrations/ruff.toml --force-exclude --no-cache

.PHONY: mcp-client inspect-client lint-python python-messages generate-python

TEST_PREREQUISITES += mcp-client inspect-client

mcp-client: .cache/mcp-client/installed
inspect-client: .cache/inspect/installed

.cache/mcp-client/installed: PINS = $(MCP_CLIENT_PINS)
.cache/inspect/installed: PINS = $(INSPECT_PINS) $(PYTHON_LINT_PINS) --editable $(INSPECT_PACKAGE)
.cache/inspect/installed: $(INSPECT_PACKAGE)/pyproject.toml
.cache/python-protoc/installed: PINS = $(PYTHON_PROTOC_PINS)

.cache/mcp-client/installed .cache/inspect/installed .cache/python-protoc/installed: test/python.mk
	python3 -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check $(PINS)
	touch $@

lint-python: .cache/inspect/installed python-messages
	@for file in $(FRESH_MESSAGES)/*; do cmp $$file $(INSPECT_API)/$${file##*/} || \
		{ echo 'The Python messages are not current: run `make generate-python`.' >&2; exit 1; }; done
	.cache/inspect/bin/ruff check $(RUFF_FLAGS) $(PYTHON_FILES)
	.cache/inspect/bin/ruff format --check $(RUFF_FLAGS) $(INSPECT_PACKAGE)
	cd $(INSPECT_PACKAGE) && $(CURDIR)/.cache/inspect/bin/mypy --cache-dir $(CURDIR)/.cache/mypy

python-messages: .cache/python-protoc/installed
	.cache/python-protoc/bin/python -m grpc_tools.protoc -Iproto --python_out=.cache/python-protoc --pyi_out=.cache/python-protoc \
		$(foreach name,session approval error process file image snapshot,proto/glovebox/v1/$(name).proto)
	sed -i 's/^from glovebox\.v1 import /from . import /' $(FRESH_MESSAGES)/*.py $(FRESH_MESSAGES)/*.pyi

generate-python: python-messages
	cp $(FRESH_MESSAGES)/* $(INSPECT_API)
