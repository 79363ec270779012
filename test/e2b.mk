# E2B's own SDKs, for test/e2e/e2b_test.go.
E2B_PYTHON_VERSION = 2.68.0
E2B_PYTEST_VERSION = 9.2.0
E2B_JS_VERSION = 2.62.1
E2B_INTERPRETER_PYTHON_VERSION = 2.11.15
E2B_INTERPRETER_JS_VERSION = 2.9.1
E2B_NODE_VERSION = 22.22.3

E2B_PYTHON = .cache/e2b/python/installed-$(E2B_PYTHON_VERSION)-$(E2B_INTERPRETER_PYTHON_VERSION)-$(E2B_PYTEST_VERSION)
E2B_NODE = .cache/e2b/node/installed-$(E2B_NODE_VERSION)
E2B_JS = .cache/e2b/js/installed-$(E2B_JS_VERSION)-$(E2B_INTERPRETER_JS_VERSION)
E2B_NPM_INSTALL = npm install --silent --no-audit --no-fund --no-package-lock --no-save

.PHONY: e2b-sdks

TEST_PREREQUISITES += e2b-sdks

e2b-sdks: $(E2B_PYTHON) $(E2B_JS)

$(E2B_PYTHON):
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check e2b==$(E2B_PYTHON_VERSION) e2b-code-interpreter==$(E2B_INTERPRETER_PYTHON_VERSION) pytest==$(E2B_PYTEST_VERSION)
	touch $@

# The JavaScript SDK needs Node 22. Either way it ends up as bin/node.
$(E2B_NODE):
	rm -rf $(@D)
	if command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix '$(abspath $(@D))' --override-channels --channel conda-forge nodejs=$(E2B_NODE_VERSION); \
	else \
		mkdir -p $(@D) && $(E2B_NPM_INSTALL) --prefix $(@D) node@$(E2B_NODE_VERSION) && ln -s node_modules/node/bin $(@D)/bin; \
	fi
	$(@D)/bin/node --version
	touch $@

$(E2B_JS): $(E2B_NODE)
	mkdir -p $(@D)
	PATH='$(abspath $(<D))/bin':"$$PATH" $(E2B_NPM_INSTALL) --ignore-scripts --prefix $(@D) e2b@$(E2B_JS_VERSION) @e2b/code-interpreter@$(E2B_INTERPRETER_JS_VERSION)
	touch $@
