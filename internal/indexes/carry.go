package indexes

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"glovebox/network/policy"
)

var (
	longWord = regexp.MustCompile(`[A-Za-z0-9_-]{16,}`)
	// plainWords is a repository's name, such as team-pypi-remote or python3-packages.
	plainWords = regexp.MustCompile(`^(?:[A-Z]?[a-z]{1,15}[0-9]{0,2}(?:[_-]+|$))+$`)
)

// mayHoldToken errs towards yes. Some indexes take a token in the path.
func mayHoldToken(path string) bool {
	return slices.ContainsFunc(longWord.FindAllString(path, -1), func(word string) bool { return !plainWords.MatchString(word) })
}

// carry has the guest's tool use an HTTP URL, without its login. It passes over any other text.
func (s *toolFindings) carry(key, name, raw string) {
	u, err := url.Parse(strings.TrimSpace(raw))
	if err != nil || !slices.Contains([]string{"http", "https"}, strings.TrimPrefix(u.Scheme, "sparse+")) {
		return
	}
	u.User = nil
	ix := policy.Index{Key: key, Name: name, URL: u.String()}
	if mayHoldToken(u.Path) {
		s.note("the path of %s's index on %s may hold a token, which a guest could read: if it does not, add the URL to indexes.%s", ix.Tool(), u.Host, key)
		return
	}
	if slices.Contains(s.carried, ix) {
		return
	}
	if _, err := policy.Parse("indexes", []byte(section(append(slices.Clone(s.carried), ix)))); err != nil {
		s.note("a guest will not use the index on %s: %v", u.Host, err)
		return
	}
	s.carried = append(s.carried, ix)
}

func indexesSection(surveys []*toolFindings) string {
	var all []policy.Index
	for _, s := range surveys {
		all = append(all, s.carried...)
	}
	if all == nil {
		return ""
	}
	return "# The guest's tools use these in place of their defaults.\n" + section(all)
}

// section takes indexes in which those of one key are together.
func section(all []policy.Index) string {
	var b strings.Builder
	b.WriteString("indexes:\n")
	for i, ix := range all {
		first, last := i == 0 || all[i-1].Key != ix.Key, i == len(all)-1 || all[i+1].Key != ix.Key
		if first {
			fmt.Fprintf(&b, "  %s:", ix.Key)
		}
		switch {
		case ix.Name != "":
			fmt.Fprintf(&b, "\n    %s:", strconv.QuoteToASCII(ix.Name))
		case !first || !last:
			b.WriteString("\n    -")
		}
		if b.WriteString(" " + strconv.QuoteToASCII(ix.URL)); last {
			b.WriteString("\n")
		}
	}
	return b.String()
}
