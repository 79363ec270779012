# The long tests' images: one for each recipe in test/images, two stock ones, and Vite. See docs/testing.md.
TEST_IMAGES ?= $(basename $(notdir $(wildcard test/images/*.recipe)))
VITE_VERSION = 7.3.8
VITE = .cache/vite/installed-$(VITE_VERSION)

.PHONY: test-images

test-images: test-needs $(VITE)
	@for name in $(TEST_IMAGES); do test/images/build $$name .cache/images || exit; done
	bin/glovebox setup --assets-dir '$(abspath $(GLOVEBOX_TEST_ASSETS_DIR))' --image dev --image code-interpreter $(SETUP_FLAGS)

$(VITE): $(E2B_NODE)
	mkdir -p $(@D)
	PATH='$(abspath $(<D))/bin':"$$PATH" $(E2B_NPM_INSTALL) --ignore-scripts --prefix $(@D) vite@$(VITE_VERSION)
	touch $@
