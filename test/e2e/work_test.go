package e2e

import (
	"crypto/rand"
	"strings"
	"testing"

	oci "github.com/google/go-containerregistry/pkg/v1"

	it "glovebox/internal/imagetest"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

// layout prints each file's size, links and blocks, with less than 1 MiB as none.
const layout = `stat -c '%n %s %h %b' "$@" | awk '{print $1, $2, $3, int($4/2048)}'`

func TestHolesAndHardLinksSurviveBothWays(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	hostShell(t, h, `mkdir w; cd w; echo start > sparse; truncate -s 100M sparse; head -c 8M /dev/urandom > a; for i in 1 2 3 4 5 6 7 8 9; do ln a a$i; done`)
	r := h.Run("run", "--disk", "64M", "--workspace", "w", "--out", "o", "--patch", "p", "--", "sh", "-ec",
		layout+`; ln a b; echo work > notes; truncate -s 200M db`, "-", "sparse", "a9")
	wantExit(t, r, 0)
	wantText(t, r.Stdout, "sparse 104857600 1 0\na9 8388608 10 8")
	wantText(t, hostShell(t, h, `cd o; set -- db sparse b; `+layout+`; cat notes; cd ../w; git apply ../p; diff -r . ../o`),
		"db 209715200 1 0\nsparse 104857600 1 0\nb 8388608 11 8\nwork")
	wantNothingLeft(t, h)
}

func TestNoFileCostsTheOthers(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	wantExit(t, h.Run("run", "--disk", "64M", "--out", "o", "--", "sh", "-ec",
		`yes | head -c 8M > a; for i in 0 1 2 3 4 5 6 7 8 9; do ln a a$i; done; echo work > notes`), 0)
	wantText(t, hostShell(t, h, `cat o/notes; stat -c %h o/a9`), "work\n11")
	wantExit(t, h.Run("run", "--disk", "64M", "--out", "part", "--", "sh", "-ec", `mkdir -p $(yes d/ | head -300 | tr -d '\n'); echo work > notes`),
		125, "its path is too long", "part lacks some of the work")
	wantText(t, hostShell(t, h, `cat part/notes`), "work")
}

// projectImage has files in /workspace and in its WORKDIR, /app, as SWE-bench's images have.
func projectImage(t *testing.T, h *harness.Host) string {
	name := scratchImageName(t, h)
	files := it.Tar(t, it.File("app/x", "old\n"), it.File("app/same", "same\n"), it.File("app/gone", "gone\n"), it.File("app/.gitignore", "*.pyc\n"),
		it.File("workspace/from-image", "image\n"), it.File("name", name))
	image := it.Image(t, "amd64", oci.Config{WorkingDir: "/app"}, busyboxLayer(t), files)
	h.MustRun("image", "import", h.WriteFile("image.tar", string(it.DockerArchive(t, map[string]oci.Image{"project:1": image}))), name)
	return name
}

// patchLines returns the names and the changed lines of a patch.
func patchLines(patch string) string {
	var lines []string
	for line := range strings.SplitSeq(patch, "\n") {
		if strings.HasPrefix(line, "diff") {
			lines = append(lines, line[strings.LastIndex(line, " b/")+3:]+":")
		} else if len(line) > 1 && strings.ContainsRune("+-", rune(line[0])) && line[1] != line[0] {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, " ")
}

func TestProjectDirectoryOfAnImage(t *testing.T) {
	t.Parallel()
	base := harness.New(t)
	image := projectImage(t, base)
	base.WriteFile("w/file", "mine\n")
	s := serveOn(t, base)
	patchOf := func(t *testing.T, h *harness.Host, args ...string) (r harness.Result, lines string) {
		name := rand.Text()
		r = h.Run(append([]string{args[0], "--server", s.Socket, "--image", image, "--patch", name}, args[1:]...)...)
		wantExit(t, r, 0)
		return r, patchLines(hostShell(t, h, "cat "+name))
	}
	t.Run("work outside /workspace", func(t *testing.T) {
		h := base.For(t)
		r, lines := patchOf(t, h, "agent", "--json", "--writable-root", "--model", replayOf(h, "echo new > /app/x; rm /app/gone; echo > /app/x.pyc"), "task")
		wantText(t, lines, "gone: -gone x: -old +new")
		if !strings.Contains(r.Stdout, "The task's files are in /app,") {
			t.Errorf("the model was not told: %v", r)
		}
	})
	t.Run("the wrong baseline", func(t *testing.T) {
		_, lines := patchOf(t, base.For(t), "run", "--", "sh", "-c", "echo more >> /workspace/from-image; echo new > /workspace/new")
		wantText(t, lines, "from-image: +more new: +new")
	})
	t.Run("two starting directories", func(t *testing.T) {
		h := base.For(t)
		id := strings.TrimSpace(h.MustRun("session", "create", "--image", image, "--workspace", "w"))
		wantText(t, h.MustRun("session", "exec", id, "--", "sh", "-c", "pwd; cat *"), "/workspace\nmine\nimage")
		h.MustRun("session", "kill", id)
	})
	t.Run("named", func(t *testing.T) {
		h := base.For(t)
		_, lines := patchOf(t, h, "run", "--writable-root", "--workspace", "w", "--project-dir", "/app/", "--", "sh", "-c", "cat /workspace/file > x")
		wantText(t, lines, "x: -old +mine")
		wantImageFailure(t, h.Run("session", "create", "--image", image, "--project-dir", "/app"), "add --writable-root")
		wantImageFailure(t, h.Run("session", "create", "--project-dir", "app"), "absolute path")
	})
	t.Run("defaults", func(t *testing.T) {
		project := func(id string) string {
			reply, err := s.api.Sessions.GetSession(base.Context(), &v1.GetSessionRequest{SessionId: id})
			s.must(err)
			return reply.Session.Spec.ProjectDir
		}
		stranger, owner := s.create(&v1.SessionSpec{Image: image, WritableRoot: true, User: "1000"}), s.create(&v1.SessionSpec{Image: image, WritableRoot: true})
		wantText(t, project(stranger.ID)+" "+project(owner.ID), "/workspace /app")
		importPlainly(s, owner.ID, it.File("a", "a\n"))
		wantText(t, project(owner.ID), "/workspace")
		s.kill(stranger, owner)
	})
}

// importPlainly imports to /workspace as a program that knows nothing of baselines.
func importPlainly(s *served, id string, entries ...it.Entry) (joined bool) {
	stream, err := s.api.Files.ImportArchive(s.h.Context())
	s.must(err)
	s.must(stream.Send(&v1.ImportArchiveRequest{SessionId: id, Path: "/workspace", Data: it.Tar(s.t, entries...)}))
	reply, err := stream.CloseAndRecv()
	s.must(err)
	return reply.Baseline
}

func TestSessionDiffOfAnySession(t *testing.T) {
	t.Parallel()
	s := newServed(t)
	h, session := s.h, s.create(&v1.SessionSpec{DiskBytes: 64 << 20})
	diff := func(id string) string { return patchLines(h.MustRun("session", "diff", id)) }
	if !importPlainly(s, session.ID, it.File("kept", "kept\n"), it.File("edited", "old\n"), it.File(".gitignore", "cache/\n"),
		it.File("v1/f", "1\n"), it.File("v2/f", "2\n")) {
		t.Error("the first import is no baseline")
	}
	wantText(t, diff(session.ID), "")
	s.sh(session, `touch -r edited /tmp/then; echo new > edited; touch -r /tmp/then edited; mkdir cache; touch cache/x kept; rm -r v1; mv v2 v1; sync`)
	if importPlainly(s, session.ID, it.File("later", "later\n")) {
		t.Error("an import after a command is a baseline")
	}
	const work = "edited: -old +new later: +later v1/f: -1 +2 v2/f: -2"
	wantText(t, diff(session.ID), work)
	r := h.Run("session", "diff", session.ID, "--stat")
	wantExit(t, r, 0, "1 new file that ignore rules cover")
	wantText(t, r.Stdout, "modified  +1 -1  edited\nadded     +1 -0  later\nmodified  +1 -1  v1/f\ndeleted   +0 -1  v2/f\n4 files changed, 3 insertions(+), 3 deletions(-)")

	h.MustRun("session", "pause", session.ID)
	fork := s.api.Session(strings.TrimSpace(h.MustRun("session", "fork", session.ID)))
	s.Restart()
	wantText(t, diff(session.ID), work)
	s.kill(session)
	s.sh(fork, `rm later; truncate -s 1T huge`)
	r = h.Run("session", "diff", fork.ID)
	wantExit(t, r, 125, "a patch holds at most", "huge")
	wantText(t, patchLines(r.Stdout), "edited: -old +new v1/f: -1 +2 v2/f: -2")

	// The same session shows what `session cp` keeps.
	hostShell(t, h, `mkdir d; echo a > d/a; ln d/a d/b; truncate -s 1G d/hole; echo end >> d/hole`)
	h.MustRun("session", "cp", "d", fork.ID+":")
	h.MustRun("session", "cp", "d/hole", fork.ID+":one")
	h.MustRun("session", "cp", fork.ID+":huge", "huge")
	h.MustRun("session", "cp", fork.ID+":one", "one")
	s.sh(fork, `echo x > d/0-closed; chmod 0 d/0-closed`)
	wantExit(t, h.Run("session", "cp", fork.ID+":d", "back"), 125, "permission denied", "0-closed")
	wantText(t, hostShell(t, h, `set -- back/* huge one; `+layout+`; tail -c4 one`),
		"back/a 2 2 0\nback/b 2 2 0\nback/hole 1073741828 1 0\nhuge 1099511627776 1 0\none 1073741828 1 0\nend")
	s.kill(fork)
	h.AssertClean(s.Process)
}
