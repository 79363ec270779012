package policycmd

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/client"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

// maxSuggestions bounds the output, since the guest chooses what is denied.
const maxSuggestions = 500

// suggestion is a rule, or for a denial that no rule would lift, its reason.
type suggestion struct {
	Rule        string `json:"rule,omitempty"`
	Explanation string `json:"explanation,omitempty"`
	Denials     int    `json:"denials"`
}

type suggestions struct {
	List []suggestion `json:"suggestions"`
	// Omitted counts denials past maxSuggestions or past the journal's quota.
	Omitted uint64 `json:"omitted"`
	// Policy is the result of document.
	Policy string `json:"policy"`

	// present is the session's policy, and rules the same when parsed.
	present string
	rules   policy.Set
}

func newSuggestions(present string) (s *suggestions, err error) {
	s = &suggestions{List: []suggestion{}, present: present}
	s.rules.Session, err = policy.Parse("the session's policy", []byte(present))
	return s, err
}

func newSuggest(a *app.App) *cobra.Command {
	return a.StoreCommand("suggest SESSION", "Print a session's policy with the rules that its denials would need", 1, func(cmd *cobra.Command, c *client.Client, args []string) error {
		// The journal can be read with no daemon, and the session's record cannot.
		var present string
		err := c.Session(args[0]).History(cmd.Context(), 0, func(e *v1.Event) error {
			if changed := e.GetPolicyChanged(); changed != nil {
				present = policy.Upgrade(changed.Policy)
			}
			return nil
		}, "policy_changed")
		if err != nil {
			return err
		}
		found, err := newSuggestions(present)
		if err != nil {
			return err
		}
		err = c.Session(args[0]).History(cmd.Context(), 0, func(e *v1.Event) error {
			found.add(e)
			return nil
		}, "network", "network_summary")
		if err != nil {
			return err
		}
		if found.Policy, err = found.document(); err != nil {
			return err
		}
		if a.JSON {
			return output.JSON(cmd.OutOrStdout(), found)
		}
		return output.Document(cmd.OutOrStdout(), found.Policy)
	})
}

func (s *suggestions) add(event *v1.Event) {
	s.Omitted += event.GetNetworkSummary().GetDenied()
	e := event.GetNetwork()
	if e == nil || e.GetAllowed() {
		return
	}
	rule, lifted := s.rules.Lift(e.GetCode(), e.GetHost(), uint16(e.GetPort()), e.GetMethod(), e.GetPath())
	if lifted {
		return
	}
	next := suggestion{Rule: rule}
	if next.Rule == "" {
		next.Explanation = e.GetHost() + ": " + e.GetExplanation()
	}
	i := slices.IndexFunc(s.List, func(o suggestion) bool { return o.Rule == next.Rule && o.Explanation == next.Explanation })
	if i < 0 {
		if len(s.List) == maxSuggestions {
			s.Omitted++
			return
		}
		i, s.List = len(s.List), append(s.List, next)
	}
	s.List[i].Denials++
}

// document is the session's policy with the rules added. In it, guest text is ASCII and stays on its line.
func (s *suggestions) document() (string, error) {
	var entries []policy.Entry
	var others strings.Builder
	for _, x := range s.List {
		if x.Rule != "" {
			entries = append(entries, policy.Entry{Rule: x.Rule, Comment: fmt.Sprintf("# suggested: %d denied", x.Denials)})
		} else {
			quoted := strconv.QuoteToASCII(x.Explanation)
			fmt.Fprintf(&others, "#   %s (%d denied)\n", strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`), x.Denials)
		}
	}
	body, err := policy.AddSuggested("the session's policy", []byte(s.present), entries)
	if err != nil {
		return "", err
	}
	doc := "# The session's policy. No denial needs a new allow rule.\n"
	if entries != nil {
		doc = "# The session's policy, with the rules marked \"suggested\" added.\n# The guest chose those names and paths. Keep only what the task needs.\n"
	}
	if others.Len() > 0 {
		doc += "# An allow rule would not lift these:\n" + others.String()
	}
	if s.Omitted > 0 {
		doc += fmt.Sprintf("# %d more denials are not listed.\n", s.Omitted)
	}
	return doc + string(body), nil
}
