package policy

import (
	"strings"
	"testing"

	"glovebox/internal/must"
)

func TestLinksAreDeniedByEitherPolicy(t *testing.T) {
	denying := func(kinds string) *Policy {
		return must.Get(Parse("policy", []byte("version: 1\nlinks:\n  deny: "+kinds+"\n")))(t)
	}
	none, public, both := denying("[]"), denying("Public"), denying("[public, private]")
	set := Set{Session: both, Ceiling: public}
	if !strings.Contains(set.DeniesLink(true), "ceiling") || !strings.Contains(set.DeniesLink(false), "session") || (Set{Session: public}).DeniesLink(false) != "" {
		t.Errorf("public: %q; private: %q", set.DeniesLink(true), set.DeniesLink(false))
	}
	if !Narrows(none, both) || !Narrows(public, both) || Narrows(both, public) || Narrows(public, nil) {
		t.Error("lifting a denial does not count as wider")
	}
	if _, err := Parse("policy", []byte("version: 1\nlinks:\n  deny: [all]\n")); err == nil || !strings.Contains(err.Error(), "public or private") {
		t.Errorf("an unknown kind gave %v", err)
	}
}
