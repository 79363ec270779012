# The long tests' images, one for each recipe in test/images. See docs/testing.md.
TEST_IMAGES ?= $(basename $(notdir $(wildcard test/images/*.recipe)))

.PHONY: test-images

test-images: test-needs
	@for name in $(TEST_IMAGES); do test/images/build $$name .cache/images || exit; done
