package access

import (
	"fmt"
	"slices"
	"strings"

	v1 "glovebox/proto/glovebox/v1"
)

// included lists what each scope may do beside its own.
var included = map[v1.Scope][]v1.Scope{
	v1.Scope_SCOPE_READ:       {},
	v1.Scope_SCOPE_USE:        {v1.Scope_SCOPE_READ},
	v1.Scope_SCOPE_APPROVE:    {v1.Scope_SCOPE_READ, v1.Scope_SCOPE_USE},
	v1.Scope_SCOPE_ADMINISTER: {v1.Scope_SCOPE_READ, v1.Scope_SCOPE_USE, v1.Scope_SCOPE_APPROVE},
}

// Has reports whether the caller may do what needs this scope.
func (who Identity) Has(scope v1.Scope) bool {
	others, known := included[who.Scope]
	return known && (who.Scope == scope || slices.Contains(others, scope))
}

// ScopeName is a scope as people write it.
func ScopeName(s v1.Scope) string { return strings.ToLower(strings.TrimPrefix(s.String(), "SCOPE_")) }

// ParseScope is the inverse of ScopeName.
func ParseScope(name string) (v1.Scope, error) {
	scope := v1.Scope(v1.Scope_value["SCOPE_"+strings.ToUpper(name)])
	if scope == v1.Scope_SCOPE_UNSPECIFIED {
		return 0, fmt.Errorf("scope %q is not known: give read, use, approve or administer", name)
	}
	return scope, nil
}
