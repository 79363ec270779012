# Other projects' own programs, which the long tests of the agent talk to. See docs/testing.md.
HARBOR_VERSION = 0.26.0
OTEL_COLLECTOR_VERSION = 0.165.0
PEERS = .cache/peers
PIP_INTO = .cache/mcp-client/bin/python -m pip install --quiet --disable-pip-version-check --upgrade --target $(@D)

test-images: $(PEERS)/harbor/installed $(PEERS)/guest-mcp/installed $(PEERS)/otelcol/otelcol

# Its trajectory's models need only Pydantic.
$(PEERS)/harbor/installed: test/peers.mk .cache/mcp-client/installed
	$(PIP_INTO) --no-deps --ignore-requires-python harbor==$(HARBOR_VERSION)
	touch $@

# For the base image's Python.
$(PEERS)/guest-mcp/installed: .cache/mcp-client/installed
	$(PIP_INTO) --python-version 3.13 --only-binary :all: --no-compile $(MCP_PIN)
	touch $@

$(PEERS)/otelcol/otelcol: test/peers.mk
	mkdir -p $(@D)
	printf '%s\n' 'dist: {name: otelcol, output_path: $(@D)}' \
		'receivers: [{gomod: go.opentelemetry.io/collector/receiver/otlpreceiver v$(OTEL_COLLECTOR_VERSION)}]' \
		'exporters: [{gomod: go.opentelemetry.io/collector/exporter/debugexporter v$(OTEL_COLLECTOR_VERSION)}]' >$(@D)/builder.yaml
	CGO_ENABLED=0 go run go.opentelemetry.io/collector/cmd/builder@v$(OTEL_COLLECTOR_VERSION) --config $(@D)/builder.yaml
