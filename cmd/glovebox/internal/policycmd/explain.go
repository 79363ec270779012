package policycmd

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/termsafe"
	"glovebox/network/policy"
)

// explanation is the output of `policy explain`.
type explanation struct {
	Verdict     string `json:"verdict"`
	Rule        string `json:"rule"`
	Mode        string `json:"mode,omitempty"`
	Credential  string `json:"credential,omitempty"`
	Unmasked    bool   `json:"unmasked,omitempty"`
	Code        string `json:"code,omitempty"`
	Explanation string `json:"explanation,omitempty"`
}

func newExplain(a *app.App) *cobra.Command {
	var file, ceiling, method, address string
	var allow, allowPrivate []string
	cmd := &cobra.Command{
		Use:   "explain URL",
		Short: "Name the rule that decides a URL",
		Long:  "Names the rule that decides a request, or with tcp://HOST:PORT a connection. It sends nothing.",
		Args:  app.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if file == "" && len(allow) == 0 {
				fmt.Fprintln(cmd.ErrOrStderr(), "glovebox: no --policy was given, so this is the empty policy")
			}
			var set policy.Set
			if set.Session, err = load(cmd, file, allow, allowPrivate); err != nil {
				return err
			}
			if ceiling != "" {
				if set.Ceiling, err = load(cmd, ceiling, nil, nil); err != nil {
					return err
				}
			}
			answer, err := explainURL(set, strings.ToUpper(method), args[0], address)
			if err != nil {
				return err
			}
			if a.JSON {
				return output.JSON(cmd.OutOrStdout(), answer)
			}
			for _, row := range [][2]string{
				{"verdict", answer.Verdict}, {"rule", cmp.Or(answer.Rule, "none")}, {"mode", answer.Mode},
				{"credential", answer.Credential}, {"why", answer.Explanation},
			} {
				if row[1] != "" {
					fmt.Fprintf(cmd.OutOrStdout(), "%-11s %s\n", row[0], termsafe.Line(row[1]))
				}
			}
			return nil
		},
	}
	f := cmd.Flags()
	f.StringVar(&file, "policy", "", "the policy `FILE`")
	f.StringSliceVar(&allow, "allow", nil, "also allow `HOST[:PORT]`")
	f.StringSliceVar(&allowPrivate, "allow-private", nil, "also let allowed names resolve into `CIDR`")
	f.StringVar(&ceiling, "ceiling", "", "a tenant's ceiling, as a `FILE`")
	f.StringVarP(&method, "method", "X", "GET", "the request's method")
	f.StringVar(&address, "address", "", "also judge this `IP` as the name's address")
	return cmd
}

func explainURL(set policy.Set, method, raw, address string) (explanation, error) {
	if raw = strings.TrimSpace(raw); !strings.Contains(raw, "://") {
		raw = "https://" + raw
	}
	u, err := url.Parse(raw)
	if err != nil {
		return explanation{}, fmt.Errorf("that is not a URL (%w): write one such as https://api.example.com/v1", errors.Unwrap(err))
	}
	webPort, web := map[string]string{"http": "80", "ws": "80", "https": "443", "wss": "443"}[u.Scheme]
	number, err := strconv.ParseUint(cmp.Or(u.Port(), webPort, map[string]string{"ssh": "22"}[u.Scheme]), 10, 16)
	if err != nil || number == 0 {
		return explanation{}, errors.New("the URL needs a port from 1 to 65535, as in tcp://db.example.com:5432")
	}
	host, port := u.Hostname(), uint16(number)

	d := set.Connection(host, port)
	if d.Verdict != policy.Deny && d.Mode == policy.Inspect && web {
		d = set.Request(host, port, method, u.EscapedPath(), u.RawQuery)
	}
	if address != "" {
		addr, err := netip.ParseAddr(address)
		if err != nil {
			return explanation{}, fmt.Errorf("--address %q is not an IP address", address)
		}
		if at := set.Upstream(host, port, d.PublicOnly, addr, nil); at.Verdict == policy.Deny && d.Verdict != policy.Deny {
			d = at
		}
	}
	answer := explanation{Verdict: d.Verdict.String(), Rule: d.Rule, Code: d.Code, Explanation: d.Explanation}
	if d.Verdict != policy.Deny {
		answer.Mode = d.Mode.String()
		if !web && d.Mode != policy.TCP {
			answer.Explanation = "this rule carries HTTP and TLS only: another protocol needs `protocol: tcp`"
		}
	}
	if c := d.Credential; c != nil {
		answer.Credential = c.Source() + ", in " + c.Header
		if webPort == "80" {
			answer.Credential += ", but only over HTTPS"
		} else if answer.Unmasked = c.Unmasked; c.Unmasked {
			answer.Credential += "; " + policy.UnmaskedWarning
		}
	}
	return answer, nil
}
