package e2b

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"unicode"

	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

// recordPrefix starts the comment, a policy's first line, that holds the options
// which it was made from. They are then replaced whenever it is.
const recordPrefix = "# E2B network options, format 1: "

type egressLists struct {
	Allow []string `json:"allowOut,omitempty"`
	Deny  []string `json:"denyOut,omitempty"`
}

type egress struct {
	egressLists
	Internet *bool `json:"allowInternetAccess,omitempty"`
}

type egressRequest struct {
	egressLists
	Rules asked `json:"rules"`
	Proxy asked `json:"egressProxy"`
	DNS   asked `json:"dnsServers"`
}

// everything is how the SDKs write all traffic.
func everything(entry string) bool { return entry == "0.0.0.0/0" || entry == "::/0" }

func isAddress(entry string) bool {
	address, _, _ := strings.Cut(entry, "/")
	_, err := netip.ParseAddr(address)
	return err == nil
}

// policy returns the document for these options, or nothing for the tenant's
// default. Whatever allowOut does not name is denied.
func (e egressRequest) policy(internet *bool) (string, error) {
	err := cmp.Or(e.Rules.refuse("network.rules", "use a credential in the tenant's default policy"),
		e.Proxy.refuse("egressProxy", "all traffic leaves through the gateway"),
		e.DNS.refuse("dnsServers", "the gateway answers DNS itself"))
	if err != nil {
		return "", err
	}
	for _, entry := range e.Deny {
		if !everything(entry) {
			return "", unsupported(fmt.Sprintf("denyOut %.100q", entry), "deny all traffic (0.0.0.0/0), and list host names in allowOut")
		}
	}
	if len(e.Allow)+len(e.Deny) == 0 && !isFalse(internet) {
		return "", nil
	}
	hosts, public := []string{}, false
	for _, entry := range e.Allow {
		if entry == "*" || everything(entry) {
			public = true
			continue
		}
		if isAddress(entry) {
			return "", unsupported(fmt.Sprintf("allowing by address or range, as in allowOut %.100q,", entry), "list host names")
		}
		// YAML has line breaks that JSON does not escape.
		if strings.ContainsFunc(entry, func(r rune) bool { return !unicode.IsPrint(r) }) {
			return "", invalid("allowOut %.100q has a character that no host name has", entry)
		}
		if _, err := policy.Extend("", nil, []string{entry}, nil); err != nil {
			return "", invalid("allowOut: %s", strings.TrimPrefix(err.Error(), "--allow: "))
		}
		hosts = append(hosts, entry)
	}
	record, recordErr := json.Marshal(egress{e.egressLists, internet})
	allow, allowErr := json.Marshal(hosts)
	return fmt.Sprintf("%s%s\nversion: 1\nnetwork:\n  public: %t\n  allow: %s\n", recordPrefix, record, public, allow), cmp.Or(recordErr, allowErr)
}

// recordedEgress returns no options for a policy that was not made from any.
func recordedEgress(document string) (options egress) {
	line, _, _ := strings.Cut(document, "\n")
	if record, found := strings.CutPrefix(line, recordPrefix); !found || json.Unmarshal([]byte(record), &options) != nil {
		return egress{}
	}
	return options
}

func (h *Handler) updateNetwork(w http.ResponseWriter, r *http.Request, s *sandbox) error {
	var req struct {
		egressRequest
		Internet *bool `json:"allow_internet_access"`
	}
	if err := readBody(w, r, &req); err != nil {
		return err
	}
	document, err := req.policy(req.Internet)
	if err != nil {
		return err
	}
	if document == "" {
		tenant, err := v1.NewServerServiceClient(h.config.Conn).GetDefaultPolicy(r.Context(), &v1.GetDefaultPolicyRequest{})
		if err != nil {
			return err
		}
		document = tenant.Policy
	}
	if _, err := s.API.Sessions.UpdatePolicy(r.Context(), &v1.UpdatePolicyRequest{SessionId: s.Id, Policy: document}); err != nil {
		return err
	}
	return noContent(w)
}
