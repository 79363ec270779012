package main

import (
	"regexp"
	"slices"
	"strings"
)

var (
	flagLine = regexp.MustCompile(`^ +(?:(-\w), )?(--[\w-]+)( \S)?`)
	variable = regexp.MustCompile(`\[(\$\w+)\]`)
)

// commandNames lists what the help of command and its subcommands shows: their
// names, aliases and flags, and the variables that stand for flags.
func commandNames(help func(command []string) (string, error), command []string) (names []string, err error) {
	text, err := help(command)
	if err != nil {
		return nil, err
	}
	add := func(command []string, words ...string) {
		names = append(names, strings.Join(slices.Concat([]string{"glovebox"}, command, words), " "))
	}
	var section string
	for line := range strings.Lines(text) {
		words := strings.Fields(strings.ReplaceAll(line, ",", " "))
		switch flag := flagLine.FindStringSubmatch(line); {
		case len(words) == 0:
		case line[0] != ' ':
			section = strings.TrimSpace(line)
		case section == "Aliases:":
			for _, alias := range words[1:] {
				add(command[:len(command)-1], alias)
			}
		case strings.HasSuffix(section, "Commands:"):
			subcommand := slices.Concat(command, words[:1])
			below, err := commandNames(help, subcommand)
			if err != nil {
				return nil, err
			}
			add(subcommand)
			names = append(names, below...)
		case strings.HasSuffix(section, "Flags:") && flag != nil:
			value := ""
			if flag[3] != "" {
				value = "=VALUE"
			}
			add(command, flag[2]+value)
			if flag[1] != "" {
				add(command, flag[1], "for", flag[2])
			}
			if name := variable.FindStringSubmatch(line); name != nil {
				add(command, name[1], "for", flag[2])
			}
		}
	}
	return names, nil
}
