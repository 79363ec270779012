# Bundles the web console into the directory that glovebox-front embeds. It needs Node 18 or later.

CONSOLE_MODULES = console/node_modules/.package-lock.json
CONSOLE_BUNDLE = daemon/front/console/bundle/index.html

build: $(CONSOLE_BUNDLE)

$(CONSOLE_MODULES): console/package.json console/package-lock.json
	@command -v npm >/dev/null || { echo 'The console is bundled with npm, which is missing.'; $(AS_ROOT) test/demo/packages.sh npm:npm; }
	cd console && npm ci --loglevel=error --no-audit --no-fund --ignore-scripts

$(CONSOLE_BUNDLE): $(CONSOLE_MODULES) console/build.cjs console/index.html $(shell find console/src integrations/typescript/src)
	cd console && node build.cjs '$(abspath $(@D))'
