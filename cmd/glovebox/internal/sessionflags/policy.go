package sessionflags

import (
	"cmp"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/input"
	"glovebox/network/policy"
)

// Policy describe a policy.
type Policy struct {
	file                string
	allow, allowPrivate []string
}

// Register adds the flags.
func (f *Policy) Register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.file, "policy", "", "a policy `FILE`")
	cmd.Flags().StringSliceVar(&f.allow, "allow", nil, "allow `HOST[:PORT]`, on ports 80 and 443 unless named; can be repeated")
	cmd.Flags().StringSliceVar(&f.allowPrivate, "allow-private", nil, "let allowed names resolve into this private `CIDR`; can be repeated")
}

// Replaces reports whether the flags name a whole policy.
func (f *Policy) Replaces() bool { return f.file != "" }

// Extends reports whether the flags add rules.
func (f *Policy) Extends() bool { return len(f.allow)+len(f.allowPrivate) > 0 }

// Document is empty, which takes the tenant's default, only when no flag was given.
func (f *Policy) Document() (string, error) {
	document, err := input.Policy("--policy", f.file)
	if err != nil {
		return "", err
	}
	return f.Extend(cmp.Or(f.file, "--allow"), document)
}

// Extend adds the rules of --allow and --allow-private to a document.
func (f *Policy) Extend(name, document string) (string, error) {
	if !f.Extends() {
		return document, nil
	}
	extended, err := policy.Extend(name, []byte(document), f.allow, f.allowPrivate)
	return string(extended), err
}
