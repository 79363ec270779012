package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"glovebox/internal/units"
)

type (
	// Size is written as 512MiB or 2GB.
	Size = units.Size
	// Duration is written as 90s, 1h30m or 30d.
	Duration = units.Duration
	// Dollars is written as 2.50 or $2.50.
	Dollars = units.Dollars
)

// Path is an absolute path: a daemon has no working directory that a reader of the
// file could know.
type Path string

// UnmarshalText refuses a relative path.
func (p *Path) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*p = ""
		return nil
	}
	if !filepath.IsAbs(string(text)) {
		return fmt.Errorf("%q is not an absolute path: start it with /", text)
	}
	*p = Path(filepath.Clean(string(text)))
	return nil
}

// URL is one of HTTP or HTTPS. Empty is off.
type URL string

// UnmarshalText refuses a host alone, and a password, which would be logged.
func (u *URL) UnmarshalText(text []byte) error {
	parsed, err := url.Parse(string(text))
	if len(text) > 0 && (err != nil || parsed.Host == "" || parsed.User != nil || parsed.Scheme != "http" && parsed.Scheme != "https") {
		return errors.New("it is not a URL without a user: write one such as http://127.0.0.1:4318")
	}
	*u = URL(text)
	return nil
}

// Address is a HOST:PORT to listen on. Empty is off.
type Address string

// UnmarshalText refuses a URL or a port alone.
func (a *Address) UnmarshalText(text []byte) error {
	_, port, err := net.SplitHostPort(string(text))
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil && len(text) > 0 {
		return fmt.Errorf("%.64q is not an address: write HOST:PORT, such as 127.0.0.1:7070", text)
	}
	*a = Address(text)
	return nil
}

// Loopback reports whether the address is this machine's alone.
func (a Address) Loopback() bool {
	host, _, _ := net.SplitHostPort(string(a))
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}

// Domain is a DNS name in lower case, which may have a port.
type Domain string

var domainSyntax = regexp.MustCompile(`^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)*[a-z]([a-z0-9-]{0,61}[a-z0-9])?(:[1-9][0-9]{0,4})?$`)

// UnmarshalText refuses a URL, an address and a wildcard.
func (d *Domain) UnmarshalText(text []byte) error {
	name := strings.ToLower(string(text))
	if name != "" && !domainSyntax.MatchString(name) {
		return fmt.Errorf("%.64q is not a domain: write it like apps.example.com, or apps.example.com:8443", text)
	}
	*d = Domain(name)
	return nil
}

type (
	// VMM is auto, firecracker or qemu.
	VMM string
	// Level is a log level.
	Level string
	// Format is a log format.
	Format string
	// Scope is the name of an API scope.
	Scope string
)

// UnmarshalText takes the known names, in any case.
func (v *VMM) UnmarshalText(text []byte) error { return oneOf(v, text, "auto", "firecracker", "qemu") }

// UnmarshalText takes the known names, in any case.
func (l *Level) UnmarshalText(text []byte) error {
	return oneOf(l, text, "trace", "debug", "info", "warn", "error")
}

// UnmarshalText takes the known names, in any case.
func (f *Format) UnmarshalText(text []byte) error { return oneOf(f, text, "text", "json") }

// UnmarshalText takes the known names, in any case.
func (s *Scope) UnmarshalText(text []byte) error {
	return oneOf(s, text, "read", "use", "approve", "administer")
}

func oneOf[T ~string](p *T, text []byte, known ...string) error {
	name := strings.ToLower(string(text))
	if !slices.Contains(known, name) {
		return fmt.Errorf("%.64q is not known: use one of %s", text, strings.Join(known, ", "))
	}
	*p = T(name)
	return nil
}
