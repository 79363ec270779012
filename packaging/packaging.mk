PREFIX ?= /usr/local
DESTDIR ?=
# BIN names the directory of the programs. With any but the default, nothing is built.
BIN ?= bin
DIST ?= dist
built = $(if $(filter bin,$(BIN)),build)

# The container image's name, its stock images beside the base (with commas), and PUSH=1 to send it to its registry.
IMAGE ?= registry.example.com/glovebox:$(VERSION)
IMAGE_STOCK ?=
IMAGE_ASSETS ?= $(CURDIR)/.cache/assets
IMAGE_FILE ?= $(DIST)/glovebox-image.tar

.PHONY: install uninstall dist image

# Under sudo it installs what `make` built: Go is seldom on sudo's PATH, and a build would leave root's files here.
install: $(if $(SUDO_USER),,$(if $(shell command -v go 2>/dev/null),$(built)))
	packaging/install.sh install '$(BIN)' '$(DESTDIR)' '$(PREFIX)'

uninstall:
	packaging/install.sh uninstall '$(BIN)' '$(DESTDIR)' '$(PREFIX)'

dist: $(built)
	packaging/dist.sh '$(BIN)' '$(DIST)' '$(VERSION)'

image: system-packages $(built)
	$(GOBUILD) -o .cache/glovebox-image ./packaging/image
	@mkdir -p '$(dir $(IMAGE_FILE))'
	$(AS_ROOT) $(BIN)/glovebox setup --assets-dir '$(IMAGE_ASSETS)' $(if $(IMAGE_STOCK),--image '$(IMAGE_STOCK)') $(if $(MIRROR),--mirror '$(MIRROR)')
	$(AS_ROOT) env DOCKER_CONFIG="$${DOCKER_CONFIG:-$$HOME/.docker}" .cache/glovebox-image -bin '$(BIN)' -assets '$(IMAGE_ASSETS)' \
		-stock '$(IMAGE_STOCK)' -mirror '$(MIRROR)' -tag '$(IMAGE)' -out '$(IMAGE_FILE)' $(if $(PUSH),-push)
