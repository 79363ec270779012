package brain

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/modelserver"
)

func (r *rig) tryCall(ctx context.Context, call modelserver.Call, limit time.Duration) (*v1.ToolResult, error) {
	return r.brain.callTool(ctx, r, &v1.CallToolRequest{Call: &v1.ToolCall{Id: call.ID, Tool: call.Tool, Input: call.Input}, CommandTime: durationpb.New(limit)}, "")
}

func (r *rig) gives(call modelserver.Call, want string) *v1.ToolResult {
	r.t.Helper()
	result, err := r.tryCall(r.t.Context(), call, 0)
	r.must(err)
	r.contains(result.GetOutput(), want)
	if r.unsynced.Load() {
		r.t.Error("the result came before the command's writes were synced")
	}
	return result
}

func TestShell(t *testing.T) {
	t.Parallel()
	for _, shell := range []string{"bash", "sh"} {
		t.Run(shell, func(t *testing.T) {
			r := newRig(t, nil)
			sh := func(command, want string) { t.Helper(); r.gives(modelserver.Bash(command), want) }
			if shell == "sh" {
				r.path = t.TempDir()
				for _, name := range []string{"mkdir", "sleep", "env"} {
					program, err := exec.LookPath(name)
					r.must(err)
					r.must(os.Symlink(program, filepath.Join(r.path, name)))
				}
			}
			sh("mkdir 'a b'; cd 'a b'; plain=\"it's\n\\$x\"; export SHARED=yes; umask 027", "[No output.]")
			sh(`echo "${PWD##*/}|$plain|$#"; umask`, "a b|it's\n$x|0\n0027")
			if env := r.gives(modelserver.Bash("env"), "SHARED=yes").GetOutput(); strings.Contains(env, "__gb") || strings.Contains(env, "plain") {
				t.Errorf("the environment is %s", env)
			}
			sh("left=1; echo out; echo err >&2; exit 7", "out\nerr\n[Exit status 7.]")
			sh("set -eu; after=2; false; echo unreachable", "[Exit status 1.]")
			sh("trap 'echo bye' EXIT; trapped=3", "bye")
			sh("if then", "[Exit status 2.]")
			sh("false; echo $left$after$trapped", "123")
			sh("read line; echo got $?", "got 1")
			result, err := r.tryCall(t.Context(), modelserver.Bash("left=9; sleep 60"), 300*time.Millisecond)
			r.must(err)
			r.contains(result.GetOutput(), "killed after 300ms")
			sh("echo $left", "1")
			if shell == "bash" {
				sh("greet() { echo hi $1; }; declare -A map=([k]=v); unset INHERITED left; set -o pipefail", "[No output.]")
				sh(`greet ${map[k]}${INHERITED-}${left-}.; false | true`, "hi v.\n[Exit status 1.]")
			}
			r.gives(modelserver.Call{Tool: "bash", Input: `{"restart":true}`}, "restarted")
			sh(`echo "<$plain$INHERITED>$PWD."`, "<1>"+r.dir+".")
		})
	}
}

func TestAReadOnlyRootIsExplained(t *testing.T) {
	r := newRig(t, nil)
	r.gives(modelserver.Bash("echo 'touch: Read-only file system'; false"), "without --writable-root")
	if got := r.gives(modelserver.Bash("echo 'Read-only file system'"), "Read-only").GetOutput(); strings.Contains(got, "--writable-root") {
		t.Errorf("a command that succeeded got %q", got)
	}
}

func TestLongOutput(t *testing.T) {
	r := newRig(t, nil)
	output := r.gives(modelserver.Bash("seq 100000"), "99999\n100000\n").GetOutput()
	saved := regexp.MustCompile(`the output has 588895 bytes. It is saved in (\S+)\.\]`).FindStringSubmatch(output)
	if saved == nil || len(output) > 17<<10 || !strings.HasPrefix(output, "1\n2\n") {
		t.Fatalf("got %d bytes: %s", len(output), text.Excerpt(output, 200))
	}
	r.gives(modelserver.Bash("seq 100000 | cmp - "+saved[1]+" && echo same"), "same")
}

func TestEditor(t *testing.T) {
	r := newRig(t, nil)
	type args = map[string]any
	const crlf = "\uFEFFone\r\ntwo\r\nthree"
	for _, c := range []struct {
		before, command string
		args            args
		says, after     string
	}{
		{crlf, "view", args{}, "     1\tone\n     2\ttwo\n     3\tthree\n", crlf},
		{crlf, "view", args{"view_range": []int{3, -1}}, "     3\tthree\n", crlf},
		{"a\n", "view", args{"view_range": []int{2, 1}}, "has 1 lines", "a\n"},
		{"", "view", args{}, "empty", ""},
		{"a\x00", "view", args{}, "binary", "a\x00"},
		{"a", "create", args{"file_text": ""}, "Wrote", ""},
		{crlf, "str_replace", args{"old_str": "one\ntwo", "new_str": "1\n2"}, "2\t2", "\uFEFF1\r\n2\r\nthree"},
		{"a\xffb\n", "str_replace", args{"old_str": "b"}, "a\uFFFD", "a\xff\n"},
		{"aaa\n", "str_replace", args{"old_str": "aa", "new_str": "b"}, "more than once", "aaa\n"},
		{"a\n", "str_replace", args{"old_str": "b", "new_str": "c"}, "does not occur", "a\n"},
		{"a\n", "str_replace", args{"old_str": "a\n", "new_str": ""}, "Edited", ""},
		{crlf, "insert", args{"insert_line": 0, "insert_text": "zero"}, "1\tzero", "\uFEFFzero\r\none\r\ntwo\r\nthree"},
		{crlf, "insert", args{"insert_line": 3, "insert_text": "four"}, "4\tfour", crlf + "\r\nfour"},
		{"a\n", "insert", args{"insert_line": 2, "insert_text": "b"}, "has 1 lines", "a\n"},
	} {
		r.put("f", c.before)
		c.args["command"], c.args["path"] = c.command, "/workspace/f"
		r.gives(modelserver.Edit(c.args), c.says)
		r.holds("f", c.after)
	}
	view := func(path string) modelserver.Call { return modelserver.Edit(args{"command": "view", "path": path}) }
	r.gives(view("missing"), "/workspace/missing does not exist")
	r.gives(modelserver.Bash("seq 100000 > long; head -c 9000000 /dev/zero > huge; mkdir -p d/e/deep d/.git/x"), "No output")
	r.gives(view("long"), "The file has 100000 lines; go on with view_range")
	r.gives(view("huge"), "over 8 MiB")
	r.gives(view("d"), "/workspace/d/.git/\n/workspace/d/e/\n/workspace/d/e/deep/")
}

func TestCallToolRunsAnIDOnce(t *testing.T) {
	r := newRig(t, nil)
	call := modelserver.Bash(gated)
	call.ID = "mine"
	ctx, cancel := context.WithCancel(t.Context())
	dropped := make(chan error)
	go func() { _, err := r.tryCall(ctx, call, 0); dropped <- err }()
	r.untilRan()
	if cancel(); <-dropped == nil {
		t.Error("a dropped call succeeded")
	}
	r.restart()
	r.put("go", "")
	r.gives(call, "through")
	r.gives(call, "through")
	r.holds("ran", "x\n")
	call.Input = "{}"
	if _, err := r.tryCall(t.Context(), call, 0); status.Code(err) != codes.AlreadyExists {
		t.Errorf("other arguments under the same id gave %v", err)
	}
}

func TestWithdrawnCallIsKilled(t *testing.T) {
	r := newRig(t, nil)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() { _, _ = r.tryCall(ctx, modelserver.Bash(gated), 0); close(done) }()
	r.untilRan()
	cancel()
	<-done
	for _, p := range r.processes {
		<-p.done
	}
	r.contains(r.events()[1].GetAgent().GetToolResult().GetOutput(), "withdrew")
}
