package attempts

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/cmd/glovebox/internal/output"
	"glovebox/daemon/brain/tools"
	"glovebox/daemon/brain/toolset"
	"glovebox/internal/client"
	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	defaultCheckTime = 10 * time.Minute
	environFile      = "/tmp/.glovebox-environ"
)

// setUp runs a task's set-up in the model's shell. It returns the check as a process with the
// directory and the variables that this left, which are then on the host and out of any attempt's reach.
func setUp(ctx context.Context, s client.Session, task *v1.Task, check string) (*v1.ProcessSpec, error) {
	limit := durationpb.New(cmp.Or(task.Budget.CommandTime.AsDuration(), defaultCheckTime))
	spec := &v1.ProcessSpec{Argv: []string{"/bin/sh", "-c", `command -v bash >/dev/null && exec bash -c "$1"; eval "$1"`, "check", check}, Timeout: limit, Tag: "check"}
	if len(task.Setup) == 0 {
		return spec, nil
	}
	for i, command := range append(slices.Clone(task.Setup), "export PWD; cat /proc/self/environ >"+environFile) {
		if i < len(task.Setup) {
			output.Notef("setting up: %s", text.Clip(command, 200))
		}
		var reply *v1.CallToolResponse
		call := &v1.ToolCall{Id: "setup-" + rand.Text(), Tool: tools.Bash, Input: toolset.JSON(map[string]string{"command": command})}
		err := s.Retry(ctx, func() (err error) {
			reply, err = s.Agent.CallTool(ctx, &v1.CallToolRequest{SessionId: s.ID, Call: call, CommandTime: limit})
			return err
		})
		if err != nil {
			return nil, err
		} else if reply.Result.IsError {
			return nil, fmt.Errorf("setup command %d failed: %s", i+1, text.Excerpt(reply.Result.Output, 1000))
		}
	}
	file, _, err := s.ReadFile(ctx, environFile, "")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	environ, err := io.ReadAll(io.LimitReader(file, 1<<20))
	spec.Env = map[string]string{}
	for pair := range bytes.SplitSeq(environ, []byte{0}) {
		if name, value, _ := strings.Cut(strings.ToValidUTF8(string(pair), ""), "="); name != "" {
			spec.Env[name] = value
		}
	}
	spec.Cwd = spec.Env["PWD"]
	return spec, err
}

// instructions tells the model of the set-up, as a task with its own is told.
func instructions(task *v1.Task) string {
	if len(task.Setup) == 0 {
		return task.Instructions
	}
	return "These commands ran in your shell before you began:\n$ " + text.Clip(strings.Join(task.Setup, "\n$ "), 8<<10) + "\n\n" + task.Instructions
}

// runCheck uses a fork, so that nothing that the check writes is in the work.
func (at *Attempt) runCheck(ctx context.Context, spec *v1.ProcessSpec) error {
	forks, err := fork(ctx, at.Session, 1)
	if err != nil {
		return fmt.Errorf("fork it for the check: %s", client.Message(err))
	}
	defer end(forks[0])
	var printed text.Tail
	command := forks[0].Command(spec)
	command.Stdout, command.Stderr = &printed, &printed
	exit, err := command.Run(ctx)
	if err != nil {
		return fmt.Errorf("run the check: %s", client.Message(err))
	}
	at.Check = &Check{Passed: exit.Code == 0 && !exit.TimedOut, Status: exit.Code, TimedOut: exit.TimedOut, Output: strings.ToValidUTF8(printed.String(), "")}
	return nil
}

var (
	testPath = regexp.MustCompile(`(?i)(^|[/._-])(tests?|specs?|testdata|e2e|conftest|pytest|tox|jest|vitest|playwright)([/._-]|$)|(?-i:(Tests?|Spec|IT)\.\w+$)`)
	// runnerFiles are those in which a program finds what its arguments stand for.
	runnerFiles = map[string]string{
		"make": "Makefile", "just": "justfile", "npm": "package.json", "yarn": "package.json", "pnpm": "package.json",
		"pytest": "pyproject.toml", "mvn": "pom.xml", "cargo": "Cargo.toml",
	}
	commandWords = regexp.MustCompile(`[\w./-]+`)
)

// isTest goes by a file's name: whether tests are commonly named so, or the check runs it.
func isTest(file, check string) bool {
	return testPath.MatchString(file) || slices.ContainsFunc(commandWords.FindAllString(check, -1), func(word string) bool {
		return path.Base(word) == path.Base(file) || runnerFiles[path.Base(word)] == path.Base(file)
	})
}
