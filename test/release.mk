# The promises of docs/compatibility.md, checked against each commit in test/releases.
RELEASES := $(shell cat test/releases)
RELEASE_DIRS = $(RELEASES:%=.cache/releases/%)
TEST_PREREQUISITES += releases

.PHONY: releases lint-compatibility

releases: $(RELEASE_DIRS:%=%/bin/glovebox)

# A release's source and its binaries, which appear together or not at all. The largest
# packages that only a release uses are not optimized, which would take minutes.
.cache/releases/%/bin/glovebox:
	@git cat-file -e '$*^{commit}' || { echo 'Release $* is not in this clone: run `git fetch --unshallow`.' >&2; exit 1; }
	rm -rf .cache/releases/$* .cache/releases/$*.new
	mkdir -p .cache/releases/$*.new
	git archive $* | tar -x -C .cache/releases/$*.new
	GOFLAGS='-buildvcs=false -gcflags=github.com/openai/openai-go/v3=-N -gcflags=github.com/openai/openai-go/v3/responses=-N' $(MAKE) --no-print-directory -C .cache/releases/$*.new build VERSION=$*
	mv .cache/releases/$*.new .cache/releases/$*

lint: lint-compatibility

lint-compatibility: tools build releases
	for release in $(RELEASE_DIRS); do \
		$(WITH_TOOLS) buf breaking --against $$release && CGO_ENABLED=0 go run ./test/compatibility $$release . || exit; \
	done
