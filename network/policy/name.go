package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
	"golang.org/x/net/publicsuffix"

	"glovebox/internal/text"
)

var (
	errAddress = errors.New("it is an address, and only names are allowed")
	lookup     = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false), idna.BidiRule())
)

// CanonicalName returns the one spelling of a host name that is matched and
// dialled: lower-case ASCII, international labels as punycode, no trailing dot.
// It refuses addresses in every spelling, ports, brackets and control bytes.
func CanonicalName(s string) (string, error) {
	name, err := canonical(s)
	if err != nil {
		return "", fmt.Errorf("%q is not a host name: %w", clip(s), err)
	}
	return name, nil
}

func canonical(s string) (string, error) {
	if len(s) > 1024 {
		return "", errors.New("it is longer than 253 bytes")
	}
	if strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf }) {
		ascii, err := lookup.ToASCII(s)
		if err != nil || !utf8.ValidString(s) {
			return "", errors.New("it is not a valid international name")
		}
		s = ascii
	}
	s = strings.ToLower(strings.TrimSuffix(s, "."))
	if len(s) > 253 {
		return "", errors.New("it is longer than 253 bytes")
	}
	var last string
	for label := range strings.SplitSeq(s, ".") {
		if len(label) == 0 || len(label) > 63 {
			return "", errors.New("each label between dots takes 1 to 63 characters")
		}
		for i := range len(label) {
			if c := label[i]; (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' && c != '_' {
				if _, err := netip.ParseAddr(strings.Trim(s, "[]")); err == nil {
					return "", errAddress
				}
				return "", fmt.Errorf("it holds %q", c)
			}
		}
		last = label
	}
	// Resolvers read 127.1, 0x7f000001 and 2130706433 as addresses.
	if hex, ok := strings.CutPrefix(last, "0x"); ok && strings.Trim(hex, "0123456789abcdef") == "" ||
		last[0] <= '9' && strings.Trim(last, "0123456789") == "" {
		return "", errAddress
	}
	return s, nil
}

// hostPattern returns a rule's host as it is indexed: a name, or for a wildcard
// the suffix with its leading dot. A wildcard that grants must stay within one
// owner's domain.
func hostPattern(s string, grants bool) (string, error) {
	if scheme, rest, ok := strings.Cut(s, "://"); ok && !strings.ContainsAny(scheme, "./") {
		host, _, _ := strings.Cut(rest, "/")
		host = host[strings.LastIndexByte(host, '@')+1:]
		// The URL itself may hold a password, so it is not repeated.
		return "", fmt.Errorf("this is a URL, not a host: write %q, and put any path under `paths`", clip(host))
	}
	if host, _, ok := strings.Cut(s, "/"); ok {
		if _, err := netip.ParsePrefix(s); err == nil {
			return "", fmt.Errorf("%q is an address range, not a host: allow a name, and list the range under `private_ranges`", s)
		}
		return "", fmt.Errorf("%q has a path: write %q, and put the path under `paths`", clip(s), clip(host))
	}
	if s == "*" {
		return "", errors.New(`"*" is not a host: write "*.example.com", or set ` + "`public: true` for every public name")
	}
	base, wild := strings.CutPrefix(s, "*.")
	if strings.Contains(base, "*") || strings.HasPrefix(base, ".") {
		return "", fmt.Errorf(`%q is a bad wildcard: "*" must be the whole first label, as in "*.example.com"`, clip(s))
	}
	name, err := CanonicalName(base)
	if errors.Is(err, errAddress) {
		return "", fmt.Errorf("%w: give the server a name in DNS or the host's /etc/hosts, and allow that", err)
	} else if err != nil {
		return "", fmt.Errorf(`%w; write a name such as "api.example.com"`, err)
	}
	if !wild {
		return name, nil
	}
	if grants && overPublicSuffix(name) {
		return "", fmt.Errorf("%q is a wildcard over a public suffix, where anyone can register a name: name the site, as in %q", s, "*.mysite."+name)
	}
	return "." + name, nil
}

func overPublicSuffix(base string) bool {
	suffix, icann := publicsuffix.PublicSuffix("x." + base)
	// The list's default rule makes a suffix of any unknown last label, such as
	// "internal", under which nobody else can register.
	listed := icann || strings.Contains(suffix, ".")
	return listed && len(suffix) >= len(base)
}

func displayHost(pattern string) string {
	if pattern[0] == '.' {
		return "*" + pattern
	}
	return pattern
}

// clip bounds untrusted text in a message.
func clip(s string) string { return text.Clip(s, 200) }

// ServiceHost returns the host in the name of a service record, such as
// _http._tcp.example.com, and any other name as it is.
func ServiceHost(name string) string {
	labels := strings.SplitN(name, ".", 3)
	if len(labels) == 3 && strings.HasPrefix(labels[0], "_") && (labels[1] == "_tcp" || labels[1] == "_udp") {
		return labels[2]
	}
	return name
}
