package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	oci "github.com/google/go-containerregistry/pkg/v1"
	"google.golang.org/grpc/codes"

	"glovebox/daemon/fault"
	"glovebox/internal/client"
	it "glovebox/internal/imagetest"
	"glovebox/internal/must"
	"glovebox/internal/sealed"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
	"glovebox/test/modelserver"
)

// TestUpgrade has today's build take over all that each release leaves.
func TestUpgrade(t *testing.T) {
	t.Parallel()
	releases, err := os.ReadFile("../releases")
	if err != nil {
		t.Fatal(err)
	}
	for _, release := range strings.Fields(string(releases)) {
		t.Run(release, func(t *testing.T) {
			binary, _ := filepath.Abs(filepath.Join("../../.cache/releases", release, "bin/glovebox"))
			if _, err := os.Stat(binary); err != nil {
				t.Fatalf("%v: run `make releases`", err)
			}
			h := harness.New(t)
			today := h.Binary
			h.Binary = binary
			left := useRelease(t, h)
			if r := left.Stop(); r.Code != 0 {
				t.Fatal(r)
			}
			h.Binary = today
			left.Restart()
			left.WaitFor("ready")
			left.checkRecords(binary)
			left.checkRunning()
			left.checkPaused()
			left.checkImage()
			if strings.Contains(left.Stderr(), "[ERROR]") {
				t.Error("the daemon logged an error")
			}
			h.AssertClean(left.Process)
		})
	}
}

// leftByRelease is a host as a release has used it.
type leftByRelease struct {
	*served
	t     *testing.T
	model *modelserver.Server
	// running has an agent in mid-run and a detached process, and paused is an E2B sandbox.
	running, paused client.Session
	sandbox         e2bSandbox
	// memories are what readMemory gave, by session.
	memories            map[string]string
	keptKey, revokedKey string
	image               string
	// printed is what each of these commands printed with --json.
	printed map[string]string
}

const (
	upgradeSecret = "token-from-before-the-upgrade"
	upgradePolicy = `{version: 1, network: {allow: [{host: api.example.com, credential: {secret: token, header: x-token}}], private_ranges: [` + sealed.Range + `]}}`
	callAPI       = "curl -sS https://api.example.com/"
	// readMemory prints what a boot from the disk would lose.
	readMemory = "cat /proc/sys/kernel/random/boot_id /dev/shm/note"
)

func useRelease(t *testing.T, h *harness.Host) *leftByRelease {
	l := &leftByRelease{t: t, memories: map[string]string{}, printed: map[string]string{}}
	l.model = serveModel(t, h, modelserver.ByTurn(
		shellTurn("echo first >> count"),
		shellTurn("echo second >> count; echo before; mkfifo go; read x < go; echo after"),
		shellTurn("cat count"), modelserver.Reply{Text: "Done."}))
	h.ServeWorld(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "logged in: ", r.Header.Get("X-Token") == upgradeSecret)
	}), "api.example.com")
	l.served = serveOn(t, h, "--e2b-listen", e2bAddress)

	set := h.Command("secret", "set", "token")
	set.Stdin = strings.NewReader(upgradeSecret)
	wantExit(t, h.StartCmd(set).Wait(), 0)
	h.MustRun("tenant", "create", "acme", "--max-sessions", "3", "--ceiling", h.WriteFile("ceiling.yaml", "{version: 1, network: {allow: [example.com]}}"))
	l.revokedKey = l.key()
	keys, err := v1.NewKeyServiceClient(l.Dial()).ListKeys(h.Context(), &v1.ListKeysRequest{})
	l.must(err)
	h.MustRun("key", "revoke", keys.Keys[0].Id)
	l.keptKey = l.key("--label", "kept")
	l.image = scratchImageName(t, h)
	image := it.Image(t, "amd64", oci.Config{Env: []string{"PATH=/bin", "FROM=the image"}}, busyboxLayer(t))
	h.MustRun("image", "import", h.WriteFile("image.tar", string(it.DockerArchive(t, map[string]oci.Image{"example.com/app:1": image}))), l.image)

	hostShell(t, h, `git init -q project; cd project; echo old | tee kept > edited; git add .; git commit -qm one`)
	l.running = l.api.Session(strings.TrimSpace(h.MustRun("session", "create", "--workspace", "project", "--timeout", "2h", "--label", "a=b", "--policy", h.WriteFile("policy.yaml", upgradePolicy))))
	l.sandbox = e2bClient{t, h}.sandbox(201, "POST /sandboxes", l.keptKey)
	l.paused = l.api.Session(l.sandbox.ID)
	for _, session := range []client.Session{l.running, l.paused} {
		l.memories[session.ID] = strings.TrimSpace(l.sh(session, "echo on the disk > /workspace/file; echo "+rand.Text()+" > /dev/shm/note; "+readMemory))
		l.detach(session, "waiter", "until [ -e /tmp/upgraded ]; do sleep 0.5; done; exit 7")
	}
	h.MustRun("session", "pause", l.paused.ID)
	wantText(t, l.sh(l.running, callAPI), "logged in: true")
	h.MustRun("session", "task", "--detach", "--model", "anthropic:test", l.running.ID, "go")
	l.sh(l.running, "until [ -p go ]; do sleep 0.2; done")

	for _, command := range []string{
		"session show " + l.running.ID, "session show " + l.paused.ID, "session events " + l.running.ID, "session events " + l.paused.ID,
		"session policy " + l.running.ID, "secret list", "key list", "tenant list",
	} {
		l.printed[command] = h.MustRun(append(strings.Fields(command), "--json")...)
	}
	return l
}

// checkRecords reads them with today's client and with the release's.
func (l *leftByRelease) checkRecords(releaseBinary string) {
	for command, before := range l.printed {
		for _, binary := range []string{l.h.Binary, releaseBinary} {
			r := l.h.StartCmd(l.h.Program(binary, append(strings.Fields(command), "--json")...)).Wait()
			if r.Code != 0 || !holdsJSON(jsonLines(l.t, r.Stdout), jsonLines(l.t, before)) {
				l.t.Errorf("`%s` printed:\n%s\nand now, with %s: %s", command, before, binary, r)
			}
		}
	}
	keyed := client.New(l.h.DialGRPC(servedAPI))
	for key, code := range map[string]codes.Code{l.keptKey: codes.OK, l.revokedKey: codes.Unauthenticated} {
		_, err := keyed.Sessions.GetSession(l.as(key), &v1.GetSessionRequest{SessionId: l.running.ID})
		l.wantCode("a call with a key from the release", err, code)
	}
}

func (l *leftByRelease) checkRunning() {
	l.checkMemory(l.running)
	// This takes the secret, the name's old address and the CA that the guest trusts.
	wantText(l.t, l.sh(l.running, callAPI), "logged in: true")

	l.sh(l.running, "echo > go")
	b := brainHost{Host: l.h, t: l.t, events: l.api.Events, id: l.running.ID}
	b.finishes(0)
	if got := modelWasTold(l.t, l.model, "", "before\nafter\n", "")[2].Output; got != "first\nsecond\n" {
		l.t.Errorf("the agent's calls ran as %q", got)
	}

	// A field is refused exactly if the session does not list it.
	info := must.Get(l.api.Sessions.GetSession(l.h.Context(), &v1.GetSessionRequest{SessionId: l.running.ID}))(l.t).Session
	export := must.Get(l.api.Files.ExportArchive(l.h.Context(), &v1.ExportArchiveRequest{SessionId: info.Id, Path: "file", Exact: true}))(l.t)
	if _, err := export.Recv(); (fault.Of(err) == fault.AgentTooOld) == slices.Contains(info.AgentFeatures, v1.AgentFeature_AGENT_FEATURE_EXACT_EXPORT) {
		l.t.Errorf("an agent with %v answers an exact export with %v", info.AgentFeatures, err)
	}

	// The release's guest agent serves today's snapshots and transfers.
	fork := l.api.Session(strings.TrimSpace(l.h.MustRun("session", "fork", l.running.ID)))
	wantText(l.t, l.sh(fork, readMemory), l.memories[l.running.ID])
	l.h.MustRun("session", "cp", l.h.WriteFile("tree/leaf", "there and back"), fork.ID+":/workspace/leaf")
	l.h.MustRun("session", "cp", "tree", fork.ID+":/workspace/tree")
	l.h.MustRun("session", "cp", fork.ID+":/workspace/tree", "back")
	back, err := os.ReadFile(filepath.Join(l.h.Dir, "back/leaf"))
	l.must(err)
	wantText(l.t, string(back), "there and back")
	l.sh(l.running, "echo new > edited; git commit -qam work; rm count; truncate -s 1M hole")
	wantText(l.t, patchLines(l.h.MustRun("session", "diff", l.running.ID)), "edited: -old +new file: +on the disk hole:")
	l.h.MustRun("session", "cp", l.running.ID+":hole", "hole")
	l.kill(l.running, fork)
}

func (l *leftByRelease) checkPaused() {
	l.wantState(l.paused, v1.SessionState_SESSION_STATE_PAUSED, "")
	asLeft := l.id("session", "snapshot", l.paused.ID)
	l.wantState(l.paused, v1.SessionState_SESSION_STATE_PAUSED, "")
	l.checkMemory(l.paused)

	// Today's snapshot of the release's guest, and the release's own memory, are both rewound to.
	l.sh(l.paused, "echo changed | tee /dev/shm/note /workspace/file")
	changed := l.id("session", "snapshot", l.paused.ID)
	for _, to := range [][2]string{{changed, "changed\nchanged"}, {asLeft, l.memories[l.paused.ID] + "\non the disk"}} {
		l.sh(l.paused, "rm /dev/shm/note /workspace/file")
		l.h.MustRun("session", "rewind", l.paused.ID, to[0])
		if got := l.sh(l.paused, readMemory+" /workspace/file"); !strings.HasSuffix(strings.TrimSpace(got), to[1]) {
			l.t.Errorf("after a rewind the session holds %q, want %q", got, to[1])
		}
	}
	e2b := e2bClient{l.t, l.h}
	wantText(l.t, e2b.want(200, "GET /files?path=/workspace/file", "", l.sandbox.headers()...), "on the disk")
	wantText(l.t, e2b.want(200, l.sandbox.signed("/workspace/file"), ""), "on the disk")
	wantText(l.t, patchLines(l.h.MustRun("session", "diff", l.paused.ID)), "file: +on the disk")
	l.kill(l.paused)
}

func (l *leftByRelease) checkMemory(session client.Session) {
	l.t.Helper()
	wantText(l.t, l.sh(session, readMemory+" /workspace/file; touch /tmp/upgraded"), l.memories[session.ID]+"\non the disk")
	l.awaitExit(session, "waiter", 7)
}

func (l *leftByRelease) checkImage() {
	session := l.create(&v1.SessionSpec{Image: l.image})
	wantText(l.t, l.sh(session, "echo $FROM"), "the image")
	l.kill(session)
}

func jsonLines(t *testing.T, text string) (values []any) {
	t.Helper()
	for decoder := json.NewDecoder(strings.NewReader(text)); decoder.More(); {
		var value any
		if err := decoder.Decode(&value); err != nil {
			t.Fatalf("%v in %s", err, text)
		}
		values = append(values, value)
	}
	return values
}

// holdsJSON reports whether got is want with nothing but fields and last elements added.
func holdsJSON(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := got.(map[string]any)
		for name, value := range want {
			if !holdsJSON(fields[name], value) {
				return false
			}
		}
		return fields != nil
	case []any:
		list, ok := got.([]any)
		for i, value := range want {
			if i >= len(list) || !holdsJSON(list[i], value) {
				return false
			}
		}
		return ok
	}
	return got == want
}
