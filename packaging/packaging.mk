PREFIX ?= /usr/local
DESTDIR ?=
# BIN names the directory of the programs. With any but the default, nothing is built.
BIN ?= bin
DIST ?= dist
built = $(if $(filter bin,$(BIN)),build)

.PHONY: install uninstall dist

# Under sudo it installs what `make` built: Go is seldom on sudo's PATH, and a build would leave root's files here.
install: $(if $(SUDO_USER),,$(if $(shell command -v go 2>/dev/null),$(built)))
	packaging/install.sh install '$(BIN)' '$(DESTDIR)' '$(PREFIX)'

uninstall:
	packaging/install.sh uninstall '$(BIN)' '$(DESTDIR)' '$(PREFIX)'

dist: $(built)
	packaging/dist.sh '$(BIN)' '$(DIST)' '$(VERSION)'
