package main

import (
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/spf13/cobra"
)

func wantGone(t *testing.T, old, current []group, want ...string) {
	t.Helper()
	var got []string
	for _, line := range missing(old, current) {
		_, name, _ := strings.Cut(line, "): ")
		got = append(got, name)
	}
	if !slices.Equal(got, want) {
		t.Errorf("gone are %q, want %q", got, want)
	}
}

func TestChangesToTheCommandLine(t *testing.T) {
	offered := func(change func(root, list *cobra.Command)) []group {
		root := &cobra.Command{Use: "glovebox"}
		list := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Run: func(*cobra.Command, []string) {}}
		root.AddCommand(list)
		list.Flags().StringP("label", "l", "", "only these [$LABEL]")
		list.Flags().Bool("all", false, "a few more")
		change(root, list)
		names, err := commandNames(func(command []string) (string, error) {
			found, _, err := root.Find(command)
			return found.UsageString(), err
		}, nil)
		if err != nil {
			t.Fatal(err)
		}
		return []group{{commandLine, "", names}}
	}
	old := offered(func(_, _ *cobra.Command) {})
	wantGone(t, old, offered(func(root, _ *cobra.Command) { root.PersistentFlags().Bool("new", false, "") }))
	wantGone(t, old, offered(func(_, list *cobra.Command) { list.Aliases = nil }), "glovebox ls")
	wantGone(t, old, offered(func(_, list *cobra.Command) {
		list.ResetFlags()
		list.Flags().String("label", "", "")
		list.Flags().String("all", "", "")
	}), "glovebox list --all", "glovebox list -l for --label", "glovebox list $LABEL for --label")
	if gone := missing(old, offered(func(_, list *cobra.Command) { list.Use = "show" })); !slices.Contains(gone, "command line (): glovebox list") {
		t.Errorf("after a command is renamed, gone are %q", gone)
	}
}

func TestChangesToTheSource(t *testing.T) {
	offered := func(replacements ...string) []group {
		file := func(text string) *fstest.MapFile {
			return &fstest.MapFile{Data: []byte(strings.NewReplacer(replacements...).Replace(strings.ReplaceAll(text, "'", "`")))}
		}
		dir := t.TempDir()
		if err := os.CopyFS(dir, fstest.MapFS{
			"go.mod": file("module example.com/app\ngo 1.24\n"),
			"config/config.go": file(`package config
				type Config struct { Log struct { Level string 'yaml:"level,omitempty"' } 'yaml:"log"' }`),
			"cmd/glovebox/main.go": file(`package main
				import _ "example.com/app/config"
				type report struct { Parts []report 'json:"parts"'; Files []struct { Path string 'json:"path"' } 'json:"files"' }
				func printJSON(any) {}
				func main() {
					printJSON(map[string]any{"ok": true, "result": &report{}})
					printJSON(map[string]any{"valid": true, "ok": false})
				}`),
		}); err != nil {
			t.Fatal(err)
		}
		groups, err := sourceGroups(dir)
		if err != nil {
			t.Fatal(err)
		}
		return groups
	}
	old := offered()
	wantGone(t, old, offered("report", "summary", `"valid": true`, `"valid": true, "new": 1`))
	wantGone(t, old, offered(`"level`, `"verbosity`, `"path"`, `"name"`), ".log.level", ".result.files[].path")
	// Another document has a field of that name.
	wantGone(t, old, offered(`"ok": true, `, ""), ".ok")
}
