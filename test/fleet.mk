# The fleet's servers, tests and demo. See docs/testing.md.
SEAWEEDFS_VERSION = 4.18
VERSITY_VERSION = 1.8.0
S3_SERVER = .cache/fleet/s3/installed-$(SEAWEEDFS_VERSION)-$(VERSITY_VERSION)

.PHONY: fleet-servers s3-server

TEST_PREREQUISITES += s3-server

fleet-servers: s3-server
	@ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || $(AS_ROOT) test/demo/packages.sh initdb:postgresql

s3-server: $(S3_SERVER)

# Either is a real S3 server. The second takes minutes to build.
$(S3_SERVER):
	rm -rf $(@D)
	if command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix '$(abspath $(@D))' --override-channels --channel conda-forge seaweedfs=$(SEAWEEDFS_VERSION); \
	else \
		CGO_ENABLED=0 GOBIN='$(abspath $(@D))/bin' go install github.com/versity/versitygw/cmd/versitygw@v$(VERSITY_VERSION); \
	fi
	touch $@
