# The console's tests and linters. Node, Biome and the compiler are those of typescript.mk.

CONSOLE_TEST_MODULES = console/test/node_modules/.package-lock.json
SCREENSHOT ?= docs/console.png

.PHONY: lint-console console-screenshot test-console-demo

TEST_PREREQUISITES += $(CONSOLE_TEST_MODULES)
LONG_TESTS += test-console-demo
lint: lint-console

$(CONSOLE_TEST_MODULES): console/test/package.json console/test/package-lock.json $(E2B_NODE)
	$(WITH_NODE) cd $(@D)/.. && npm ci --silent --no-audit --no-fund --ignore-scripts

lint-console: typescript-client $(CONSOLE_MODULES)
	$(WITH_NODE) cd console && biome ci --error-on-warnings && tsc

# It goes through the demo as a person would, and so tests that too.
console-screenshot: demo-setup $(CONSOLE_TEST_MODULES)
	$(WITH_NODE) node console/test/screenshot.ts '$(SCREENSHOT)' $(AS_ROOT) bin/glovebox-demo -console -port 0

test-console-demo:
	GLOVEBOX_ASSETS_DIR='$(abspath $(GLOVEBOX_TEST_ASSETS_DIR))' $(MAKE) console-screenshot SCREENSHOT=.cache/console.png
