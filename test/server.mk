# The server suite, on these suites of Debian. See docs/testing.md.
SERVERS ?= trixie bookworm
SERVER_DIST = .cache/server-dist
LONG_TESTS += test-server

.PHONY: test-server

ifeq ($(shell id -u),0)
test-server: test-setup releases
	@where=$$($(LAB) -where) || exit; \
	if [ "$$where" = none ]; then \
		echo 'The server suite did NOT run: there is no Firecracker binary.' >&2; \
		[ "$$GLOVEBOX_REQUIRE_FIRECRACKER" != 1 ]; exit; \
	fi; \
	rm -rf $(SERVER_DIST) && packaging/dist.sh bin $(SERVER_DIST) '$(VERSION)' >/dev/null && \
	(cd $(lastword $(RELEASE_DIRS)) && packaging/dist.sh bin '$(CURDIR)/$(SERVER_DIST)/previous' $(lastword $(RELEASES)) >/dev/null) || exit; \
	for suite in $(SERVERS); do \
		$(LAB) -v -run TestServer -server "$$suite" -deb $(SERVER_DIST)/*.deb -previous-deb $(SERVER_DIST)/previous/*.deb ./test/server || exit; \
	done; \
	$(LAB) -v -run TestFleet -server trixie -deb $(SERVER_DIST)/*.deb -fleet $(dir $(S3_SERVER))bin ./test/server || exit; \
	echo 'The server suite passed on: $(SERVERS), and as a fleet.'
endif
