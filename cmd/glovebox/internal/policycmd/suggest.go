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
}

func newSuggest(a *app.App) *cobra.Command {
	return a.StoreCommand("suggest SESSION", "Print the rules that a session's denials would need", 1, func(cmd *cobra.Command, c *client.Client, args []string) error {
		found := suggestions{List: []suggestion{}}
		err := c.Session(args[0]).History(cmd.Context(), 0, func(e *v1.Event) error {
			found.add(e)
			return nil
		}, "network", "network_summary")
		if err != nil {
			return err
		}
		if a.JSON {
			return output.JSON(cmd.OutOrStdout(), found)
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), found.document())
		return err
	})
}

func (s *suggestions) add(event *v1.Event) {
	s.Omitted += event.GetNetworkSummary().GetDenied()
	e := event.GetNetwork()
	if e == nil || e.GetAllowed() {
		return
	}
	var next suggestion
	switch e.GetCode() {
	case policy.CodeNoRule, policy.CodePort, policy.CodeRequest:
		next.Rule = policy.Suggest(e.GetHost(), uint16(e.GetPort()), e.GetMethod(), e.GetPath())
	}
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

// document is a valid policy, in which guest text is ASCII and stays on its line.
func (s *suggestions) document() string {
	var rules, others strings.Builder
	for _, x := range s.List {
		if x.Rule != "" {
			fmt.Fprintf(&rules, "    - %s  # %d denied\n", x.Rule, x.Denials)
		} else {
			quoted := strconv.QuoteToASCII(x.Explanation)
			fmt.Fprintf(&others, "#   %s (%d denied)\n", strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`), x.Denials)
		}
	}
	doc := "# No denial of this session needs a new allow rule.\n"
	if rules.Len() > 0 {
		doc = "# The guest chose these names and paths. Add only those that the task needs.\nversion: 1\nnetwork:\n  allow:\n" + rules.String()
	}
	if others.Len() > 0 {
		doc += "# An allow rule would not lift these:\n" + others.String()
	}
	if s.Omitted > 0 {
		doc += fmt.Sprintf("# %d more denials are not listed.\n", s.Omitted)
	}
	return doc
}
