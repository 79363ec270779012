package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	fixIntro = "; to allow it, "
	capitals = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
)

// Suggest returns the entry of network.allow, as one line of YAML, that would
// allow a refused name (port 0), connection (no method) or request. It returns
// "" if no entry could. The arguments may come from the guest.
func Suggest(host string, port uint16, method, rawPath string) string {
	name, err := CanonicalName(host)
	if err != nil {
		return ""
	}
	fields := []string{"host: " + name}
	if port != 0 && !slices.Contains(webPorts, port) {
		fields = append(fields, fmt.Sprintf("ports: [%d]", port))
		if method == "" && !slices.Contains([]uint16{3000, 4443, 5000, 8000, 8008, 8080, 8081, 8443, 8888}, port) {
			fields = append(fields, "protocol: tcp")
		}
	}
	if method != "" {
		path := literalPattern(rawPath)
		if _, err := parsePath(path); err != nil || !validMethod(method) {
			return ""
		}
		if strings.Trim(method, capitals) != "" || method == "NULL" {
			method = strconv.Quote(method)
		}
		fields = append(fields, "methods: ["+method+"]", "paths: ["+strconv.Quote(path)+"]")
	}
	return "{" + strings.Join(fields, ", ") + "}"
}

// Lift returns the result of Suggest for a denial that had this code, if that would
// help. It reports instead whether the set has come to allow or ask for the same.
func (s Set) Lift(code, host string, port uint16, method, rawPath string) (entry string, lifted bool) {
	liftable := func(code string) bool { return code == CodeNoRule || code == CodePort || code == CodeRequest }
	if !liftable(code) {
		return "", false
	}
	var now Decision
	switch {
	case port == 0:
		// Older gateways journal a service record under its own name.
		host = ServiceHost(host)
		now = s.Name(host)
	case method == "":
		now = s.Connection(host, port)
	default:
		now = s.Request(host, port, method, rawPath, "")
	}
	if now.Verdict != Deny || !liftable(now.Code) {
		return "", now.Verdict != Deny
	}
	return Suggest(host, port, method, rawPath), false
}

// literalPattern escapes what a document would trim, replace or take for a wildcard.
func literalPattern(rawPath string) string {
	var b []byte
	for _, c := range []byte(rawPath) {
		if c <= ' ' || c > '~' || c == '*' {
			b = fmt.Appendf(b, "%%%02x", c)
		} else {
			b = append(b, c)
		}
	}
	return string(b)
}

func validMethod(m string) bool {
	// A slip such as "DELETE." is a valid token, and in a deny rule would catch nothing.
	return m != "" && len(m) <= 32 && strings.Trim(m, capitals+"-_") == "" && m != "CONNECT"
}

func refusal(code, reason, entry string) Decision {
	if entry != "" {
		reason += fixIntro + "add " + entry + " to the policy's network.allow"
		if name, ok := strings.CutPrefix(strings.TrimSuffix(entry, "}"), "{host: "); ok && !strings.Contains(name, ",") {
			reason += ", or pass --allow " + name
		}
	}
	return Decision{Code: code, Explanation: reason}
}

func deniedBy(r *rule, what string) Decision {
	return Decision{Rule: r.label, Code: CodeDenied,
		Explanation: fmt.Sprintf("%s is refused by the rule %q%sremove that rule, since deny beats allow", what, r.label, fixIntro)}
}

func unmatched(buckets []*bucket, name string, port uint16, method, rawPath string) Decision {
	reason := "no rule allows " + describeRequest(name, method, rawPath)
	for _, b := range buckets {
		if r := b.grant; r != nil && !r.whole() {
			reason += fmt.Sprintf(" (the rule %q is limited to %s)", r.label, strings.Join(r.limits(), "; "))
			break
		}
	}
	return refusal(CodeRequest, reason, Suggest(name, port, method, rawPath))
}

func ambiguous(name, rawPath, why string) Decision {
	return Decision{Code: CodeAmbiguousPath, Explanation: fmt.Sprintf(
		"the path %+q is refused because %s, and %s has path rules: send the path in its plain form", clip(rawPath), why, name)}
}

func describeRequest(name, method, rawPath string) string {
	quoted := strconv.QuoteToASCII(clip(method) + " " + name + clip(rawPath))
	return quoted[1 : len(quoted)-1]
}
