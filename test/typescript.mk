# The TypeScript client and the OpenAPI document. Node is the one that e2b.mk installs.

TS = integrations/typescript
TS_MODULES = $(TS)/node_modules/.package-lock.json
TS_PACKED = .cache/typescript/packed
OPENAPI = proto/glovebox/v1/openapi.yaml
WITH_NODE = export PATH='$(CURDIR)/.tools/bin:$(abspath $(TS)/node_modules/.bin):$(abspath $(dir $(E2B_NODE))bin)':"$$PATH";
PRINT_OPENAPI = buf build --path proto/glovebox/v1 -o - | node $(TS)/scripts/openapi.ts $(OPENAPI:.yaml=.base.yaml)

.PHONY: typescript-client generate-typescript generate-openapi lint-typescript lint-openapi

TEST_PREREQUISITES += typescript-client
generate: generate-typescript generate-openapi
lint: lint-typescript lint-openapi

typescript-client: $(TS_PACKED)

$(TS_MODULES): $(TS)/package.json $(TS)/package-lock.json $(E2B_NODE)
	$(WITH_NODE) cd $(TS) && npm ci --silent --no-audit --no-fund --ignore-scripts

# The package and those that it depends on, which the tests install where there is no network.
$(TS_PACKED): $(TS_MODULES) $(TS)/tsconfig.json $(shell find $(TS)/src)
	rm -rf $(@D) $(TS)/dist && mkdir -p $(@D)
	$(WITH_NODE) cd $(TS) && npm pack --silent --pack-destination '$(abspath $(@D))' . $$(npm ls --omit=dev --all --parseable | tail -n +2)
	touch $@

generate-typescript: tools $(TS_MODULES)
	$(WITH_NODE) buf generate --template $(TS)/buf.gen.yaml

generate-openapi: tools $(TS_MODULES)
	$(WITH_NODE) document=$$($(PRINT_OPENAPI)) && printf '%s\n' "$$document" >$(OPENAPI)

# Packing type-checks the source, and the examples are checked against what it built.
lint-typescript: tools $(TS_PACKED)
	@$(WITH_NODE) fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && \
	buf generate --template $(TS)/buf.gen.yaml -o "$$fresh" && diff -r "$$fresh/$(TS)/src/gen" $(TS)/src/gen || \
	{ echo 'The TypeScript messages are not current: run `make generate`.' >&2; exit 1; }
	$(WITH_NODE) cd $(TS) && npm run --silent lint

lint-openapi: tools $(TS_MODULES)
	@$(WITH_NODE) $(PRINT_OPENAPI) | diff $(OPENAPI) - || \
	{ echo 'The OpenAPI document is not current: run `make generate`.' >&2; exit 1; }
