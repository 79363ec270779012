package link

import (
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"
)

const (
	// TokenParameter has a private link's token in its URL.
	TokenParameter = "glovebox_token"
	// PortPlaceholder stands for the port in a link's Host header.
	PortPlaceholder = "${PORT}"

	// InterpreterPort is where E2B's SDKs expect the code interpreter.
	InterpreterPort = 49999
)

// Ingress is how browsers reach sessions' ports. It is zero while that listener is off.
type Ingress struct {
	Scheme string
	// Domain has a port, unless that is the scheme's own.
	Domain string
}

// Origin is that of a session's port.
func (in Ingress) Origin(session string, port uint32) string {
	return fmt.Sprintf("%s://%d-%s.%s", in.Scheme, port, session, in.Domain)
}

// Label returns what a Host header has before the domain, in lower case. Its port does not count.
func (in Ingress) Label(host string) (label string, ok bool) {
	label, ok = strings.CutSuffix(strings.ToLower(withoutPort(host)), "."+withoutPort(in.Domain))
	return label, ok && in.Domain != ""
}

var portAndSession = regexp.MustCompile(`^([1-9][0-9]{0,4})-([a-z0-9]{1,57})$`)

// Split is the inverse of Origin, for a Host header.
func (in Ingress) Split(host string) (session string, port uint32, ok bool) {
	label, ok := in.Label(host)
	parts := portAndSession.FindStringSubmatch(label)
	if !ok || parts == nil {
		return "", 0, false
	}
	number, err := strconv.ParseUint(parts[1], 10, 16)
	return parts[2], uint32(number), err == nil
}

func withoutPort(host string) string {
	if name, _, err := net.SplitHostPort(host); err == nil {
		return name
	}
	return host
}
