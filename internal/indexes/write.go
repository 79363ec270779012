package indexes

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"glovebox/network/policy"
)

func (f *Finder) write(ctx context.Context, surveys []*toolFindings) (doc []byte, notes []string, err error) {
	var rules, ranges []string
	seen := map[string]bool{}
	once := func(key string) bool { defer func() { seen[key] = true }(); return !seen[key] }
	for _, s := range surveys {
		for _, ix := range s.indexes {
			name, err := policy.CanonicalName(ix.url.Hostname())
			if err != nil {
				s.note("%s is left out: %v", ix.role, err)
				continue
			}
			fields := "\n      profile: " + cmp.Or(ix.profile, s.profile)
			if port := ix.url.Port(); port != "" && port != "80" && port != "443" {
				fields += "\n      ports: [" + port + "]"
			}
			if ix.paths != nil {
				paths, _ := json.Marshal(ix.paths)
				fields += "\n      paths: " + string(paths)
			}
			rule := fmt.Sprintf("    - host: %s  # %s%s\n", name, ascii(ix.role), fields)
			if _, err := policy.Parse("rule", []byte("network:\n  allow:\n"+rule)); err != nil {
				s.note("%s is left out: %v", ix.role, err)
				continue
			}
			if once(name + fields) {
				rules = append(rules, rule)
			}
			if !once("resolve " + name) {
				continue
			}
			for _, addr := range f.privateAddrs(ctx, name) {
				// Only the user's own settings may open a private address.
				if ix.learned || addr.IsLinkLocalUnicast() {
					s.note("%s is at %s, which is not public: add that to private_ranges if you trust it", name, addr)
				} else if once(addr.String()) {
					ranges = append(ranges, fmt.Sprintf("    - %q  # %s\n", netip.PrefixFrom(addr, addr.BitLen()), name))
				}
			}
		}
		notes = append(notes, s.notes...)
	}

	text := "# Each profile allows installing or cloning, and refuses publishing or pushing.\n"
	text += "version: 1\nnetwork:\n  allow:\n" + strings.Join(rules, "")
	if rules == nil {
		notes = append(notes, "no index was found, so this policy allows nothing")
	}
	if ranges != nil {
		text += "  private_ranges:\n" + strings.Join(ranges, "")
	}
	text += indexesSection(surveys)
	if _, err := policy.Parse("the new policy", []byte(text)); err != nil {
		return nil, notes, err
	}
	return []byte(text), notes, nil
}

func (f *Finder) privateAddrs(ctx context.Context, name string) []netip.Addr {
	if f.Resolve == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	// Behind a proxy a name need not resolve here.
	addrs, _ := f.Resolve(ctx, name)
	noRanges, _ := policy.Parse("", nil)
	var private []netip.Addr
	for _, a := range addrs {
		if (policy.Set{Session: noRanges}).Address(a, nil).Verdict == policy.Deny {
			private = append(private, a.Unmap().WithZone(""))
		}
	}
	slices.SortFunc(private, netip.Addr.Compare)
	return private
}

// ascii keeps text on the one line of a YAML comment.
func ascii(s string) string {
	quoted := strconv.QuoteToASCII(s)
	return quoted[1 : len(quoted)-1]
}
