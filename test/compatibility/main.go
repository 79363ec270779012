// Command compatibility fails if a command, flag, variable, --json field or
// config key that one build of Glovebox offers is gone from another.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: go run ./test/compatibility OLD NEW, each a source tree after `make build`")
		os.Exit(2)
	}
	if err := compare(os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "compatibility:", err)
		os.Exit(1)
	}
}

func compare(oldDir, newDir string) error {
	old, err := offeredBy(oldDir)
	if err != nil {
		return err
	}
	current, err := offeredBy(newDir)
	if err != nil {
		return err
	}
	if gone := missing(old, current); len(gone) > 0 {
		return fmt.Errorf("%s offers what is gone; docs/compatibility.md promises to keep it:\n  %s", oldDir, strings.Join(gone, "\n  "))
	}
	for _, kind := range []string{commandLine, jsonOutput, configFile} {
		count := 0
		for _, g := range old {
			if g.kind == kind {
				count += len(g.names)
			}
		}
		if count == 0 {
			return fmt.Errorf("no %s was found in %s, so nothing was checked", kind, oldDir)
		}
		fmt.Printf("%s: all %d names of its %s are kept\n", oldDir, count, kind)
	}
	return nil
}

// The kinds of group.
const (
	commandLine = "command line"
	jsonOutput  = "JSON output"
	configFile  = "config file"
)

// group is names that have to stay together, such as the fields of one JSON
// document. It is known by them alone, so its code may move or be renamed.
type group struct {
	kind string
	// where is for the reader of a failure.
	where string
	names []string
}

func offeredBy(dir string) ([]group, error) {
	program, err := filepath.Abs(filepath.Join(dir, "bin", "glovebox"))
	if err != nil {
		return nil, err
	}
	names, err := commandNames(func(command []string) (string, error) {
		cmd := exec.Command(program, slices.Concat(command, []string{"--help"})...)
		cmd.Env = []string{}
		return output(cmd)
	}, nil)
	if err != nil {
		return nil, err
	}
	groups, err := sourceGroups(dir)
	return append(groups, group{commandLine, "--help", names}), err
}

func output(cmd *exec.Cmd) (string, error) {
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", cmd, err)
	}
	return string(out), nil
}

// missing lists, for each old group, what the closest current one lacks.
func missing(old, current []group) (gone []string) {
	for _, want := range old {
		fewest := want.names
		for _, have := range current {
			lacks := slices.DeleteFunc(slices.Clone(want.names), func(name string) bool { return slices.Contains(have.names, name) })
			if have.kind == want.kind && len(lacks) < len(fewest) {
				fewest = lacks
			}
		}
		for _, name := range fewest {
			gone = append(gone, fmt.Sprintf("%s (%s): %s", want.kind, want.where, name))
		}
	}
	return gone
}
