package e2b

import (
	"strings"
	"testing"
)

// A step's text never adds an instruction.
func FuzzAStepStaysOneStep(f *testing.F) {
	for _, kind := range []string{"RUN", "ENV", "WORKDIR", "USER", "COPY"} {
		f.Add(kind, "a", "b\nRUN x", "")
		f.Add(kind, "a\nRUN x", "user", "")
		f.Add(kind, `a\`, `b\`, "root")
	}
	f.Fuzz(func(t *testing.T, kind, first, second, third string) {
		translate := func(args ...string) (string, error) {
			text, _, err := recipe{Steps: []step{{Type: kind, Args: args, FilesHash: "0f"}}}.dockerfile(template{name: "base"}, nil)
			return text, err
		}
		text, err := translate(first, second, third)
		if err != nil {
			return
		}
		longest, err := translate("a", "b", "c")
		if err != nil || strings.Count(text, "\n") > strings.Count(longest, "\n") || strings.Contains(text, "\\\n") || strings.Contains(text, "\r") {
			t.Errorf("%v:\n%s", err, text)
		}
	})
}
