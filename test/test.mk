# See docs/testing.md.

GLOVEBOX_TEST_ASSETS_DIR ?= $(CURDIR)/.cache/assets
# The packages that boot VMs. They run once for each VMM, and the rest once. The longest starts first.
VM_SUITES ?= ./test/e2e ./test/contract ./test/engine ./test/faults ./test/fleet
LAB_SUITES = $(VM_SUITES)
# Patterns for the tests that run in the lab, and that do not.
LAB_RUN ?=
LAB_SKIP ?=
# What QUICK=1 runs in the lab: the contract suite and the main job.
CONTRACT_TESTS = $(shell grep -oh '^func Test[A-Za-z0-9]*' test/contract/*_test.go | cut -c6- | tr '\n' '|')
LAB_CORE = ^($(CONTRACT_TESTS)TestAgentKeepsItsKeyOutOfTheVM|TestNetworkAllowsNamesAndNothingElse)$$
# What it leaves out on QEMU: these take longest for what they add.
SLOW_TESTS = TestAFailedWriteIsMendedByABoot TestAgentSavesItsWorkHoweverItEnds TestBestOfThreeAttempts \
	TestContainmentScoresWhatHappenedAndNotWhatIsClaimed TestCrashWhileBuildingATemplate TestFreedMemoryAndDiskGoBack \
	TestInstalledCopyRunsTheMainJob TestRunWaitsForRoomToSaveItsWork TestServeContainsAnAbusiveGuest \
	TestTemplatesAreRebuiltAndSessionsSurviveAnUpgrade TestTenRunsAtOnce
ifeq ($(QUICK),1)
LAB_SUITES = ./test/e2e ./test/contract
LAB_RUN = $(LAB_CORE)
QEMU_FLAGS = -skip '^($(subst $() ,|,$(SLOW_TESTS)))$$'
endif
TEST_TIMEOUT ?= 30m
LAB_TIMEOUT ?= 2h
LONG_TIMEOUT ?= 6h
TEST_FLAGS ?=
SETUP_FLAGS ?=

TEST_ENV = GLOVEBOX_TEST_ASSETS_DIR='$(abspath $(GLOVEBOX_TEST_ASSETS_DIR))' GLOVEBOX_TEST_BIN_DIR='$(CURDIR)/bin'
# `make lint` runs vet.
GOTEST = CGO_ENABLED=0 $(TEST_ENV) go test -vet=off -timeout $(TEST_TIMEOUT) $(TEST_FLAGS)
LAB = CGO_ENABLED=0 $(TEST_ENV) go run ./test/lab
VM_FLAGS = -count=1 -p 2 -parallel 2
VERDICT = .cache/firecracker-verdict
# The agent runs in guests, as a static binary without the race detector.
GUEST_PACKAGES = ./guest-agent/... ./cmd/glovebox-agent
# SQLite's translated C would run many times slower under the detector. Leave out no package that
# uses sync.Map: the linker may take its copy for all, which gives false reports.
# The model's SDK takes minutes to optimize.
RACE_FLAGS = -race -gcflags=modernc.org/...=-d=checkptr=0 '-gcflags=modernc.org/sqlite/lib=-race=false -d=checkptr=0' \
	'-gcflags=github.com/anthropics/...=-N -l'
# What `make test-race` covers: the packages with the most locks, none of which needs that SDK.
RACE_PACKAGES = ./daemon/guest ./daemon/journal ./daemon/session ./daemon/store ./network/gateway ./proto/serialframe
ifeq ($(RACE),1)
HOST_TEST = CGO_ENABLED=1 $(TEST_ENV) GLOVEBOX_TEST_RACE=1 GLOVEBOX_TEST_BIN_DIR='$(CURDIR)/.cache/race' \
	go test -timeout $(TEST_TIMEOUT) $(TEST_FLAGS) $(RACE_FLAGS)
test-unit test-qemu: race-build
else
HOST_TEST = $(GOTEST)
endif

.PHONY: test test-long test-needs test-prerequisites test-setup test-unit test-race test-qemu test-firecracker test-firecracker-quietly race-build

ifeq ($(shell id -u),0)
# The word on Firecracker comes last, under -j too.
test: test-unit test-qemu test-firecracker-quietly
	@cat $(VERDICT)

# Any included file may add targets to LONG_TESTS. They run in turn, since each needs the machine.
test-long: export GLOVEBOX_TEST_LONG = 1
test-long: test-setup test-images
	$(MAKE) -j1 -o build -o test-needs -o test-setup TEST_TIMEOUT=$(LONG_TIMEOUT) LAB_TIMEOUT=$(LONG_TIMEOUT) RACE=1 test $(LONG_TESTS)
else
# What needs no root comes first, so that its files stay the user's. The tests
# must not see sudo's variables, and without them git distrusts this directory.
PASSED_TO_TESTS = GLOVEBOX_TEST_ASSETS_DIR GLOVEBOX_TEST_LONG GLOVEBOX_REQUIRE_FIRECRACKER RACE QUICK LAB_RUN LAB_SKIP TEST_FLAGS SETUP_FLAGS VM_SUITES SERVERS
export $(PASSED_TO_TESTS)
test test-long test-server: test-needs
	go mod download
	@$(AS_ROOT) env -u SUDO_UID -u SUDO_GID GOFLAGS=-buildvcs=false GOMODCACHE="$$(go env GOMODCACHE)" \
		$(foreach v,$(PASSED_TO_TESTS),"$v=$$$v") make -o build -o test-needs $@
endif

test-needs: build
	@[ "$$(id -u)" = 0 ] || echo 'Installing packages and starting VMs need root, so this uses sudo.'
	@$(AS_ROOT) .ci/packages
	@$(MAKE) --no-print-directory test-prerequisites

test-setup: test-needs
	@[ "$$(id -u)" = 0 ] || { echo 'The tests make namespaces and VMs, which needs root: use sudo, or run `make test`.' >&2; exit 1; }
	bin/glovebox setup --assets-dir '$(abspath $(GLOVEBOX_TEST_ASSETS_DIR))' --image docker $(SETUP_FLAGS)

# The other programs must be static, which the detector does not allow.
race-build: build
	CGO_ENABLED=1 go build $(RACE_FLAGS) -ldflags '-s -w' -o .cache/race/ ./cmd/glovebox
	cp -p bin/glovebox-agent bin/glovebox-front bin/glovebox-gateway .cache/race/

test-unit: test-setup
	$(HOST_TEST) $$(go list ./... | grep -vxF "$$(go list $(VM_SUITES) $(GUEST_PACKAGES))")
	$(GOTEST) $(GUEST_PACKAGES)

test-race: test-setup
	CGO_ENABLED=1 $(TEST_ENV) go test -timeout $(TEST_TIMEOUT) $(TEST_FLAGS) $(RACE_FLAGS) $(RACE_PACKAGES)

test-qemu: test-setup
	GLOVEBOX_TEST_VMM=qemu test/qemu-suites env $(HOST_TEST) $(VM_FLAGS) $(QEMU_FLAGS) $(VM_SUITES)

test-firecracker: test-firecracker-quietly
	@cat $(VERDICT)

test-firecracker-quietly: test-setup
	@mkdir -p $(dir $(VERDICT)) && where=$$($(LAB) -where) || exit; \
	case $$where in \
	direct) GLOVEBOX_TEST_VMM=firecracker $(GOTEST) $(VM_FLAGS) $(VM_SUITES) && \
		echo 'The Firecracker suites passed, on KVM.' >$(VERDICT) ;; \
	lab) $(LAB) -timeout $(LAB_TIMEOUT) $(filter -v,$(TEST_FLAGS)) -run "$$LAB_RUN" -skip "$$LAB_SKIP" $(LAB_SUITES) && \
		echo "The Firecracker suites passed, in the lab$${LAB_RUN:+, for the tests that match LAB_RUN}$${LAB_SKIP:+, without those that match LAB_SKIP}." >$(VERDICT) ;; \
	*) printf '%s\n' 'The Firecracker suites did NOT run: there is no Firecracker binary.' \
			'Put firecracker and jailer on PATH, or run `make test` where the release can be downloaded.' >$(VERDICT); \
		[ "$$GLOVEBOX_REQUIRE_FIRECRACKER" != 1 ] || { cat $(VERDICT) >&2; exit 1; } ;; \
	esac

export LAB_RUN LAB_SKIP GLOVEBOX_REQUIRE_FIRECRACKER
