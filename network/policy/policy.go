// Package policy decides what a session may reach. It does no I/O: it reads a
// document, and answers questions about names, connections, requests, upstream
// addresses and tool calls. Whatever no rule allows is denied.
package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Verdict is an answer. A lower one is stricter.
type Verdict int

const (
	Deny Verdict = iota
	Ask
	Allow
)

func (v Verdict) String() string { return [...]string{"deny", "ask", "allow"}[v] }

// Mode is how the gateway carries a connection. A lower one checks more.
type Mode int

const (
	// Inspect terminates TLS and judges every request.
	Inspect Mode = iota
	// Passthrough checks the SNI, then relays.
	Passthrough
	// TCP relays without reading.
	TCP
)

func (m Mode) String() string { return [...]string{"inspect", "passthrough", "tcp"}[m] }

// The values of Decision.Code.
const (
	CodeBadName       = "bad_name"
	CodeNoRule        = "no_rule"
	CodePort          = "port_not_allowed"
	CodeRequest       = "request_not_allowed"
	CodeDenied        = "denied_by_rule"
	CodeAmbiguousPath = "ambiguous_path"
	CodeBadRequest    = "bad_request"
	CodeCeiling       = "ceiling"
	CodeAddress       = "private_address"
)

// Decision is a verdict with its reason. The zero value denies.
type Decision struct {
	Verdict Verdict
	Mode    Mode
	// Rule names the deciding rule, if there is one.
	Rule string
	// Code and Explanation are set on a denial. The explanation is one line, and
	// says what would allow it.
	Code        string
	Explanation string
	// Terms is set by Request only.
	Terms
}

// Terms is how an allowed request must be sent.
type Terms struct {
	// Credential is shared: do not change it.
	Credential *Credential
	// ContentType, if set, is the only one that the request may have.
	ContentType string
	// PublicOnly is set when the name may have a private address, but only
	// `public: true` allows this request, which must then go to a public one.
	PublicOnly bool
}

// Equal reports whether both would send a request in the same way.
func (t Terms) Equal(o Terms) bool {
	return sameCredential(t.Credential, o.Credential) && t.ContentType == o.ContentType && t.PublicOnly == o.PublicOnly
}

// Credential says where a secret value is and how to send it. Exactly one of
// Secret, Env and File is set, and Header always is. With BasicUser the value
// is the password of Basic authentication; otherwise it follows Prefix.
type Credential struct {
	Secret, Env, File string
	Header, Prefix    string
	BasicUser         string
	// Unmasked leaves the bodies of replies as they come, so a server can show the value to the guest.
	Unmasked bool
}

// UnmaskedWarning says what Credential.Unmasked gives up.
const UnmaskedWarning = "the guest can read it if a reply's body repeats it (mask: false)"

// Source names where the value is.
func (c *Credential) Source() string {
	switch {
	case c.Env != "":
		return "the variable " + c.Env
	case c.File != "":
		return "the file " + c.File
	}
	return "the secret " + c.Secret
}

// Policy is a parsed document. It is immutable, and nil denies everything.
type Policy struct {
	name   string
	rules  []*rule
	public bool
	ranges []netip.Prefix
	// rangesLine is where private_ranges is, for errors.
	rangesLine  int
	tools       []toolRule
	indexes     []Index
	hosts       map[string]*hostRules
	deniedLinks deniedLinks
}

// CheckTenant refuses what only the host's operator may name.
func (p *Policy) CheckTenant() error {
	if p == nil {
		return nil
	}
	if len(p.ranges) > 0 {
		return p.errorf(p.rangesLine, "private_ranges is for the host's operator: remove it, or ask for the range in the tenant's ceiling")
	}
	for _, r := range p.rules {
		if r.credential != nil && r.credential.Secret == "" {
			return p.errorf(r.line, "a host variable or file is for the host's operator: store the value with `glovebox secret set NAME` and write `secret: NAME`")
		}
	}
	return nil
}

// CheckCeiling refuses what would have no effect in a ceiling.
func (p *Policy) CheckCeiling() error {
	if p == nil {
		return nil
	}
	for _, r := range p.rules {
		if r.credential != nil {
			return p.errorf(r.line, "a ceiling only limits, and sends no credential: move it to the session's policy")
		}
	}
	return nil
}

// Grants lists what Summary keeps from a model, and a person who reviews the
// policy must see: which credential goes where, and the private ranges.
func (p *Policy) Grants() (lines []string) {
	for _, r := range p.rules {
		if c := r.credential; c != nil {
			line := fmt.Sprintf("%s is sent to %s", c.Source(), displayHost(r.host))
			if c.Unmasked {
				line += ", and " + UnmaskedWarning
			}
			lines = append(lines, line)
		}
	}
	for _, r := range p.ranges {
		lines = append(lines, "listed names may resolve into "+r.String())
	}
	return slices.Compact(lines)
}

// Summary says what is reachable, in a few lines for a person or a model. It
// does not say where a credential comes from.
func (p *Policy) Summary() string {
	const most = 50
	if p == nil {
		p = &Policy{}
	}
	var lines []string
	section := func(title string, items []string) {
		if len(items) > most {
			items = append(items[:most:most], fmt.Sprintf("and %d more", len(items)-most))
		}
		if len(items) > 0 {
			lines = append(lines, title+"\n- "+strings.Join(items, "\n- "))
		}
	}
	var rules, tools [3][]string
	if p.public {
		rules[Allow] = append(rules[Allow], "any name that has a public address (ports 80, 443)")
	}
	for _, r := range p.rules {
		rules[r.verdict] = append(rules[r.verdict], r.describe())
	}
	for _, t := range p.tools {
		tools[t.verdict] = append(tools[t.verdict], t.describe())
	}
	if len(rules[Allow])+len(rules[Ask]) == 0 {
		lines = append(lines, "No network: every name and address is refused.")
	} else {
		section("Reachable:", rules[Allow])
		section("Reachable once a person approves:", rules[Ask])
		section("Always refused:", rules[Deny])
		lines = append(lines, "Everything else is refused, as are bare addresses, UDP and ICMP.")
	}
	section("Tool calls that a person must approve:", tools[Ask])
	section("Tool calls that are refused:", tools[Deny])
	return strings.Join(slices.Clip(lines), "\n")
}
