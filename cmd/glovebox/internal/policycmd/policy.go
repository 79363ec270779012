// Package policycmd has `glovebox policy`.
package policycmd

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/exit"
	"glovebox/cmd/glovebox/internal/input"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/termsafe"
	"glovebox/internal/yamlfile"
	"glovebox/network/policy"
)

// Policy makes `glovebox policy`.
func Policy(a *app.App) *cobra.Command {
	cmd := app.Group("policy", "Write, check and explain policies")
	cmd.AddCommand(newInit(a), newCheck(a), newExplain(a), newSuggest(a))
	return cmd
}

func newCheck(a *app.App) *cobra.Command {
	var tenant bool
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Validate a policy, and say what it allows",
		Args:  app.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := load(cmd, args[0], nil, nil)
			if err == nil && tenant {
				err = p.CheckTenant()
			}
			var invalid *yamlfile.Error
			switch {
			case a.JSON && errors.As(err, &invalid):
				return errors.Join(output.JSON(cmd.OutOrStdout(), map[string]any{"valid": false, "file": invalid.File, "line": invalid.Line, "error": invalid.Message}), exit.Failure)
			case err != nil:
				return err
			case a.JSON:
				return output.JSON(cmd.OutOrStdout(), map[string]any{"valid": true, "summary": p.Summary(), "grants": append([]string{}, p.Grants()...), "indexes": checkIndexes(p)})
			}
			text := p.Summary()
			if grants := p.Grants(); grants != nil {
				text += "\nFrom the host:\n- " + strings.Join(grants, "\n- ")
			}
			for i, ix := range checkIndexes(p) {
				if i == 0 {
					text += "\nThe guest's indexes:"
				}
				if text += fmt.Sprintf("\n- %s: %s", ix.Tool, ix.URL); ix.Explanation != "" {
					text += "\n  NOT REACHABLE: " + ix.Explanation
				}
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "The policy is valid.\n%s\n", termsafe.Text(text))
			return err
		},
	}
	cmd.Flags().BoolVar(&tenant, "as-tenant", false, "also refuse what only the host's operator may name")
	return cmd
}

// checkedIndex is an index with the verdict on a request to it.
type checkedIndex struct {
	Tool        string `json:"tool"`
	URL         string `json:"url"`
	Verdict     string `json:"verdict"`
	Explanation string `json:"explanation,omitempty"`
}

func checkIndexes(p *policy.Policy) []checkedIndex {
	checked := []checkedIndex{}
	for _, ix := range p.Indexes() {
		d := policy.Set{Session: p}.Index(ix)
		checked = append(checked, checkedIndex{ix.Tool(), ix.URL, d.Verdict.String(), d.Explanation})
	}
	return checked
}

// load reads path with the invoking user's rights. "-" is standard
// input, and "" is the empty policy.
func load(cmd *cobra.Command, path string, allow, allowPrivate []string) (*policy.Policy, error) {
	doc, err := readFile(cmd, path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no policy at %s: check the path, or write one with `glovebox policy init`", path)
	} else if err != nil {
		return nil, fmt.Errorf("read the policy: %w", err)
	}
	if len(allow)+len(allowPrivate) > 0 {
		if doc, err = policy.Extend(path, doc, allow, allowPrivate); err != nil {
			return nil, err
		}
	}
	return policy.Parse(path, doc)
}

func readFile(cmd *cobra.Command, path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	in := cmd.InOrStdin()
	if path != "-" {
		f, err := input.Open(path)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		in = f
	}
	return io.ReadAll(io.LimitReader(in, policy.MaxBytes+1))
}
