# The fleet's servers, tests and demo. See docs/testing.md.
SEAWEEDFS_VERSION = 4.18
VERSITY_VERSION = 1.8.0
S3_SERVER = .cache/fleet/s3/installed-$(SEAWEEDFS_VERSION)-$(VERSITY_VERSION)
KUBERNETES_VERSION = 1.34.3
KUBERNETES = .cache/fleet/kubernetes/installed-$(KUBERNETES_VERSION)
MICROMAMBA = micromamba create --quiet --yes --prefix '$(abspath $(@D))' --override-channels --channel conda-forge
# The tests of clients, which run again through a replica.
FLEET_CLIENTS = ^Test(E2B|E2BTemplates|PythonSDK|TypeScriptClient|MCPPythonClient|Inspect|Links|Console|ConsoleShowsHosts|SessionCommands|ApprovalsAtTheTerminal|BuildOnBaseWithPip|RewindUndoesAnAgentsDamage)$$

.PHONY: fleet-servers s3-server demo-fleet test-fleet-demo test-fleet test-fleet-clients test-kubernetes bench-fleet

TEST_PREREQUISITES += s3-server
LONG_TESTS += test-fleet-clients test-fleet-demo test-kubernetes

demo-fleet: demo-setup fleet-servers
	@$(AS_ROOT) bin/glovebox-demo -fleet $(dir $(S3_SERVER))bin

test-fleet-demo:
	GLOVEBOX_ASSETS_DIR='$(abspath $(GLOVEBOX_TEST_ASSETS_DIR))' $(MAKE) demo-fleet

test-fleet: test-setup
	GLOVEBOX_TEST_LONG=1 $(GOTEST) -timeout $(LONG_TIMEOUT) -count=1 -parallel 1 ./test/fleet
	$(MAKE) -o test-setup test-fleet-clients

test-fleet-clients: test-setup
	GLOVEBOX_TEST_LONG=1 GLOVEBOX_TEST_FLEET=1 $(GOTEST) -timeout $(LONG_TIMEOUT) $(VM_FLAGS) -run '$(FLEET_CLIENTS)' ./test/e2e

bench-fleet: test-setup
	$(GOTEST) -timeout $(LONG_TIMEOUT) -run '^$$' -bench . -benchtime 1x ./test/fleet

test-kubernetes: test-setup
	@if [ "$$($(LAB) -where)" = none ] || ! command -v micromamba >/dev/null; then \
		echo 'The Kubernetes suite did NOT run: it needs Firecracker, and micromamba to install Kubernetes.' >&2; \
		[ "$$GLOVEBOX_REQUIRE_FIRECRACKER" != 1 ]; exit; \
	fi; \
	$(MAKE) -o build $(KUBERNETES) image IMAGE=registry.example.com/glovebox:test IMAGE_FILE=.cache/fleet/image.tar \
		IMAGE_ASSETS='$(abspath $(GLOVEBOX_TEST_ASSETS_DIR))' && \
	GLOVEBOX_TEST_LONG=1 $(GOTEST) -timeout $(LONG_TIMEOUT) -count=1 -v ./test/kubernetes

$(KUBERNETES):
	rm -rf $(@D)
	$(MICROMAMBA) kubernetes=$(KUBERNETES_VERSION) kubernetes-helm=4.2 etcd=3.4
	touch $@

fleet-servers: s3-server
	@ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || $(AS_ROOT) test/demo/packages.sh initdb:postgresql

s3-server: $(S3_SERVER)

# Either is a real S3 server. The second takes minutes to build.
$(S3_SERVER):
	rm -rf $(@D)
	if command -v micromamba >/dev/null; then \
		$(MICROMAMBA) seaweedfs=$(SEAWEEDFS_VERSION); \
	else \
		CGO_ENABLED=0 GOBIN='$(abspath $(@D))/bin' go install github.com/versity/versitygw/cmd/versitygw@v$(VERSITY_VERSION); \
	fi
	touch $@
