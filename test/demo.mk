# sudo drops the environment, so the variables that set-up needs are passed by name.
DEMO_VARIABLES = PATH GLOVEBOX_ASSETS_DIR GLOVEBOX_VMM http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo env $(foreach v,$(DEMO_VARIABLES),$(if $(value $v),"$v=$$$v")))
# What `glovebox setup` and QEMU need.
DEMO_PACKAGES = mmdebstrap:mmdebstrap mksquashfs:squashfs-tools mkfs.ext4:e2fsprogs mkfs.xfs:xfsprogs qemu-system-x86_64:qemu-system-x86 git:git
CONSOLE_PORT ?= 7074

.PHONY: demo demo-setup console system-packages

system-packages:
	@[ "$$(id -u)" = 0 ] || echo 'Installing packages and starting a VM need root, so this uses sudo.'
	@$(AS_ROOT) test/demo/packages.sh $(DEMO_PACKAGES)

demo-setup: system-packages build
	$(GOBUILD) -o bin/glovebox-demo ./test/demo
	@$(AS_ROOT) bin/glovebox setup $(SETUP_FLAGS)

demo: demo-setup
	@$(AS_ROOT) bin/glovebox-demo

# The browser is opened from here, so that it is the user's and not root's.
console: demo-setup
	@bash -o pipefail -c '"$$@" | while read -r link; do echo "  $$link"; \
		[ -z "$$DISPLAY$$WAYLAND_DISPLAY" ] || setsid -f xdg-open "$$link" </dev/null >/dev/null 2>&1; done' \
		- $(AS_ROOT) bin/glovebox-demo -console -port $(CONSOLE_PORT)
