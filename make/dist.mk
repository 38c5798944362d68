PREFIX ?= /usr/local
ARCHES ?= amd64 arm64

# Not every shell expands the ~ in PREFIX=~/.local.
destination = $(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))

.PHONY: install dist test-dist

install: build ## Install the static binary and its shell completions under PREFIX
	install -D bin/walproxy "$(destination)/bin/walproxy"
	packaging/completions bin/walproxy "$(destination)/share"

dist: build ## Build tarballs and .deb packages for ARCHES in dist/
	packaging/dist "$(VERSION)" dist $(ARCHES)

test-dist: dist ## Try this machine's packages and their systemd units, without installing them
	packaging/verify "$(VERSION)" dist
