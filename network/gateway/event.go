package gateway

import (
	"fmt"
	"strconv"

	"glovebox/network/policy"
)

// Kind is what an Event decided on. Its numbers are those of
// glovebox.v1.NetworkKind.
type Kind int32

// The kinds of decision.
const (
	KindDNS Kind = iota + 1
	KindConnection
	KindRequest
)

// Event is one decision. It holds no body, query string or credential, and
// what it takes from the guest is printable ASCII of bounded length.
type Event struct {
	Kind    Kind
	Allowed bool
	Host    string
	Port    uint16
	Method  string
	Path    string
	Status  int
	// The byte counts are of bodies for a request, and of all for a connection.
	BytesSent     uint64
	BytesReceived uint64
	// Rule is the deciding rule.
	Rule string
	// Code names why it was refused or, when Allowed, why it failed.
	Code string
	// Explanation says the same to a person, with what would allow it.
	Explanation string
}

// The gateway's own codes. The policy has more.
const (
	codeBadName         = policy.CodeBadName
	codeBareAddress     = "bare_address"
	codeNotTCP          = "not_tcp"
	codeNoSNI           = "no_sni"
	codeSNIMismatch     = "sni_mismatch"
	codeHostMismatch    = "host_mismatch"
	codeConnect         = "connect_refused"
	codeBadRequest      = policy.CodeBadRequest
	codeUnknownProtocol = "unknown_protocol"
	codeHandshake       = "handshake_failed"
	codeNotApproved     = "not_approved"
	codeGrantEnded      = "grant_ended"
	codeWithdrawn       = "withdrawn"
	codeInternal        = "internal_error"
	codeCredential      = "credential_unavailable"
	codeUnmaskable      = "unmaskable_reply"

	codeNameLimit       = "name_limit"
	codeConnectionLimit = "connection_limit"
	codeRateLimit       = "rate_limit"
	codeRequestLimit    = "request_limit"
	codeJournalFull     = "journal_full"
	codeSentLimit       = "bytes_sent_limit"

	codeUnresolved  = "upstream_unresolved"
	codeUnreachable = "upstream_unreachable"
	codeCertificate = "upstream_certificate"
	codeUpstream    = "upstream_failed"
	codeProxy       = "proxy_failed"
)

const (
	maxEventName   = 255
	maxEventMethod = 32
	maxEventPath   = 1024
	maxEventText   = 2048
)

// refusal is why something did not go through. Its text is shown to the guest.
type refusal struct {
	rule, code, explanation string
	// failed marks what the policy allowed and the upstream did not deliver.
	failed bool
}

func (r *refusal) Error() string { return r.explanation }

func refuse(code, format string, args ...any) *refusal {
	return &refusal{code: code, explanation: fmt.Sprintf(format, args...)}
}

func fail(code, format string, args ...any) *refusal {
	return &refusal{code: code, explanation: fmt.Sprintf(format, args...), failed: true}
}

func denied(d policy.Decision) *refusal {
	return &refusal{rule: d.Rule, code: d.Code, explanation: d.Explanation}
}

// record reports e as allowed when why is nil.
func (g *Gateway) record(e Event, why *refusal) { g.engine.Record(e.with(why)) }

// recordOpen reports that e is allowed and about to go upstream. The result
// takes record's place for its end.
func (g *Gateway) recordOpen(e Event) func(Event, *refusal) {
	end := g.engine.Open(e.with(nil))
	return func(e Event, why *refusal) { end(e.with(why)) }
}

// with returns e with its outcome, and with the guest's text made printable.
func (e Event) with(why *refusal) Event {
	e.Allowed = why == nil || why.failed
	if why != nil {
		e.Code, e.Explanation = why.code, why.explanation
		if !why.failed {
			e.Rule = why.rule
		}
	}
	e.Host = printable(e.Host, maxEventName)
	e.Method = printable(e.Method, maxEventMethod)
	e.Path = printable(e.Path, maxEventPath)
	e.Explanation = printable(e.Explanation, maxEventText)
	return e
}

// printable cuts s to limit bytes and escapes all but printable ASCII.
func printable(s string, limit int) string {
	if len(s) > limit {
		s = s[:limit] + "..."
	}
	for i := range len(s) {
		if s[i] < ' ' || s[i] > '~' {
			quoted := strconv.QuoteToASCII(s)
			return quoted[1 : len(quoted)-1]
		}
	}
	return s
}
