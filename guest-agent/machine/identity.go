package machine

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"glovebox/guest-agent/trust"
)

const (
	identityDir     = "/run/glovebox"
	defaultHostname = "glovebox"
	maxBundle       = 8 << 20
	baseHosts       = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"
)

// TrustEnv returns the variables that point tools with roots of their own at the
// system's bundle.
func TrustEnv() map[string]string { return trust.Env(trust.Bundle, identityDir+"/"+trust.CAFile) }

// identity is the files that differ between sessions. They are made and opened at
// boot, which leaves only a write each for the start path.
type identity struct {
	hostnameFile, hosts, machineID, ca, bundle *os.File
	// rootsSize is where the image's roots end in the bundle.
	rootsSize int64
	hostname  string
	caPEM     []byte
}

func (id *identity) generate(l *layer, dir string) error {
	var errs []error
	create := func(name, content string, links ...string) *os.File {
		f, err := os.OpenFile(filepath.Join(dir, name), os.O_RDWR|os.O_CREATE, 0o644)
		if err == nil {
			_, err = f.WriteString(content)
		}
		errs = append(errs, err)
		for _, path := range links {
			errs = append(errs, l.link(path, identityDir+"/"+name))
		}
		return f
	}
	id.hostnameFile = create("hostname", defaultHostname+"\n", "/etc/hostname")
	id.hosts = create("hosts", baseHosts+hostsLine(defaultHostname), "/etc/hosts")
	id.machineID = create("machine-id", "", "/etc/machine-id")

	var roots []byte
	var links []string
	for i, path := range trust.Bundles {
		if i > 0 && !l.inImage(path) {
			continue
		}
		links = append(links, path)
		real := l.image + resolve(l.image, path)
		if info, err := os.Lstat(real); len(roots) == 0 && err == nil && info.Mode().IsRegular() && info.Size() <= maxBundle {
			roots, err = os.ReadFile(real)
			errs = append(errs, err)
		}
	}
	if len(roots) > 0 && !bytes.HasSuffix(roots, []byte("\n")) {
		roots = append(roots, '\n')
	}
	id.rootsSize = int64(len(roots))
	id.bundle = create(trust.BundleFile, string(roots), links...)

	// The tools that rebuild a bundle take in what they find here.
	anchors := []string{trust.Anchor}
	for _, path := range trust.OtherAnchors {
		if l.inImage(filepath.Dir(path)) {
			anchors = append(anchors, path)
		}
	}
	id.ca = create(trust.CAFile, "", anchors...)
	errs = append(errs, l.link(trust.AnchorLink, trust.Anchor))

	keep := strings.Join(slices.Sorted(maps.Keys(TrustEnv())), " ")
	errs = append(errs, l.file("/etc/sudoers.d/glovebox-trust", "Defaults env_keep += \""+keep+"\"\n", 0o440))
	return errors.Join(errs...)
}

func hostsLine(hostname string) string { return "127.0.1.1\t" + hostname + "\n" }

// SetIdentity names the machine and makes it trust caPEM, writing only what has
// changed. A new name brings a new machine id, so the kernel must be reseeded first.
// Calls must not overlap.
func (m *Machine) SetIdentity(hostname string, caPEM []byte) error {
	id := &m.identity
	if hostname == "" {
		hostname = defaultHostname
	}
	if hostname != id.hostname {
		if err := id.rename(hostname); err != nil {
			return fmt.Errorf("set the hostname: %w", err)
		}
	}
	if !bytes.Equal(caPEM, id.caPEM) {
		if err := errors.Join(replace(id.ca, 0, caPEM), replace(id.bundle, id.rootsSize, caPEM)); err != nil {
			return fmt.Errorf("install the CA: %w", err)
		}
		id.caPEM = caPEM
	}
	return nil
}

func (id *identity) rename(hostname string) error {
	hosts := []byte(baseHosts)
	if id.hostname != "" {
		// A fork keeps the lines that its parent added.
		current, err := io.ReadAll(io.NewSectionReader(id.hosts, 0, maxBundle))
		if err != nil {
			return err
		}
		hosts = bytes.Replace(current, []byte(hostsLine(id.hostname)), nil, 1)
	}
	var random [16]byte
	_, _ = rand.Read(random[:])
	err := errors.Join(
		unix.Sethostname([]byte(hostname)),
		replace(id.hostnameFile, 0, []byte(hostname+"\n")),
		replace(id.hosts, 0, append(hosts, hostsLine(hostname)...)),
		replace(id.machineID, 0, []byte(hex.EncodeToString(random[:])+"\n")),
	)
	if err == nil {
		id.hostname = hostname
	}
	return err
}

// replace makes data the rest of the file from offset.
func replace(f *os.File, offset int64, data []byte) error {
	if _, err := f.WriteAt(data, offset); err != nil {
		return err
	}
	return f.Truncate(offset + int64(len(data)))
}
