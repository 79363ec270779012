package engine_test

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/session"
	"glovebox/internal/sparse"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	running = v1.SessionState_SESSION_STATE_RUNNING
	paused  = v1.SessionState_SESSION_STATE_PAUSED
	stopped = v1.SessionState_SESSION_STATE_STOPPED
	ended   = v1.SessionState_SESSION_STATE_ENDED
)

func wantCode(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if status.Code(err) != code || !strings.Contains(status.Convert(err).Message(), text) {
		t.Fatalf("got %v, want %v with %q", err, code, text)
	}
}

func (h *host) awaitPool(n int) {
	h.await("the pool to fill", func() bool { return h.Stats().Pooled >= n })
}

func TestClonesForksAndPooledVMsAreApart(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	sessions := []*session.Session{h.create(nil), h.create(nil)}
	sessions = append(sessions, must(sessions[0].Fork(t.Context(), session.ForkOptions{Count: 2}))...)
	h.stop()
	h.PoolSize = 2
	h.start()
	h.awaitPool(2)
	pooled := h.column("SELECT folder FROM vms WHERE folder NOT IN (SELECT id FROM sessions)")
	for i, s := range sessions {
		sessions[i] = h.get(s.ID())
	}
	// The third is a burst beyond the pool.
	sessions = append(sessions, h.create(nil), h.create(nil), h.create(nil))
	if id := sessions[4].ID(); id != pooled[0] && id != pooled[1] {
		t.Errorf("session %s did not come from the pool %v", id, pooled)
	}

	seen := map[string]bool{}
	for _, s := range sessions {
		before := time.Now().Unix()
		facts := strings.Fields(sh(t, s, "head -c 16 /dev/urandom | md5sum; cat /etc/machine-id /proc/sys/kernel/hostname; date +%s; cd /workspace; touch $(hostname); ls"))
		if len(facts) != 6 || facts[3] != s.ID() || facts[5] != s.ID() {
			t.Fatalf("session %s says %q", s.ID(), facts)
		}
		for _, unique := range []string{facts[0], facts[2]} {
			if seen[unique] {
				t.Errorf("two guests gave %s", unique)
			}
			seen[unique] = true
		}
		// Prepare's own delay can only make the guest late.
		if clock := must(strconv.ParseInt(facts[4], 10, 64)); clock < before-10 || clock > time.Now().Unix()+1 {
			t.Errorf("the guest's clock is %d at %d", clock, before)
		}
	}
	h.stop()
	h.PoolSize = 0
	h.start()
	for _, pid := range h.vmms() {
		if namespace := must(os.Readlink("/proc/" + pid + "/ns/net")); seen[namespace] {
			t.Errorf("two VMs share %s", namespace)
		} else {
			seen[namespace] = true
		}
	}
	h.wantOnly()
}

func TestProcessesCarryOnAcrossPauseResumeAndFork(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	s := h.create(nil)
	shell := &v1.ProcessSpec{Argv: []string{"sh"}, Terminal: &v1.TerminalSize{Rows: 24, Columns: 80}, Stdin: true}
	must(s.Start(t.Context(), &v1.StartProcessRequest{ProcessId: "shell", Spec: shell}))
	typeIn := func(s *session.Session, text string) {
		lease := must(s.Guest(t.Context()))
		defer lease.Release()
		must(lease.Processes.WriteStdin(t.Context(), &v1.WriteStdinRequest{ProcessId: "shell", Data: []byte(text)}))
	}
	typeIn(s, "kept=21\n")
	counter := []string{"sh", "-c", "i=0; until [ -e /run/stop ]; do echo $((i+=1)); sleep 0.1; done; echo end"}
	must(s.Start(t.Context(), &v1.StartProcessRequest{ProcessId: "counter", Spec: &v1.ProcessSpec{Argv: counter}}))
	wantCount := func(out string, err error) {
		lines := strings.Fields(out)
		for i, line := range lines {
			if line != strconv.Itoa(i+1) && (line != "end" || i != len(lines)-1) {
				t.Errorf("line %d of the count is %q", i+1, line)
				return
			}
		}
		if err != nil || len(lines) < 2 || lines[len(lines)-1] != "end" {
			t.Errorf("the count is %q: %v", out, err)
		}
	}
	attached, counted := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(counted)
		var out strings.Builder
		err := s.Attach(t.Context(), &v1.AttachProcessRequest{ProcessId: "counter"}, func(resp *v1.AttachProcessResponse) error {
			if resp.GetProcess() != nil {
				close(attached)
			}
			out.Write(resp.GetOutput().GetData())
			return nil
		})
		wantCount(out.String(), err)
	}()
	<-attached

	check(s.Pause(t.Context()))
	if s.Info().State != paused || h.Usage("").MemoryBytes != 0 {
		t.Fatalf("after a pause the session is %v, and holds %+v", s.Info().State, h.Usage(""))
	}
	h.wantOnly()
	fromPaused := must(s.Fork(t.Context(), session.ForkOptions{}))[0]
	check(s.Resume(t.Context(), false, nil))
	fromRunning := must(s.Fork(t.Context(), session.ForkOptions{}))[0]
	for _, copy := range []*session.Session{s, fromPaused, fromRunning} {
		sh(t, copy, "touch /run/stop")
		typeIn(copy, "exit $((kept*2))\n")
		if _, exit, err := attach(t.Context(), copy, "shell"); exit.GetCode() != 42 {
			t.Errorf("the shell ended with %v: %v", exit, err)
		}
		if copy == s {
			<-counted
			check(s.Kill(t.Context(), "forks outlive their parent"))
			continue
		}
		out, _, err := attach(t.Context(), copy, "counter")
		wantCount(out, err)
	}
}

func TestForkCopiesTheConversationAndCountsAgainstQuota(t *testing.T) {
	t.Parallel()
	h := newHost(t, func(c *session.Config) { c.Tenants = tenants{"default": {Sessions: 2}} })
	s := h.create(nil)
	say := func(step *v1.AgentEvent) {
		check(h.Journal.Append(t.Context(), s.ID(), &v1.Event{Kind: &v1.Event_Agent{Agent: step}}))
	}
	say(&v1.AgentEvent{Step: &v1.AgentEvent_UserMessage{UserMessage: &v1.UserMessage{Text: "hello"}}})
	say(&v1.AgentEvent{Step: &v1.AgentEvent_RunEnded{RunEnded: &v1.RunEnded{Answer: "hi"}}})
	_, err := s.Fork(t.Context(), session.ForkOptions{Count: 2})
	wantCode(t, err, codes.ResourceExhausted, "quota for sessions")
	h.wantOnly()
	child := must(s.Fork(t.Context(), session.ForkOptions{}))[0]
	if steps := h.steps(child.ID()); len(steps) != 2 || steps[1].GetAgent().GetRunEnded().GetAnswer() != "hi" {
		t.Errorf("the fork's conversation is %v", steps)
	}
}

func TestFullDiskAndFullMemoryLoseNoSession(t *testing.T) {
	t.Parallel()
	h := newHost(t, func(c *session.Config) {
		small := c.StateDir
		check(syscall.Mount("tmpfs", small, "tmpfs", 0, "size=1200m"))
		t.Cleanup(func() { check(syscall.Unmount(small, syscall.MNT_DETACH)) })
		c.StateDir = filepath.Join(small, rand.Text(), "state")
	})
	s := h.create(nil)
	// Its own pages are more than the room that will be left.
	sh(t, s, "echo kept > /run/m; yes | head -c 8M > /dev/shm/own")
	// The disk fills after the check for room, as it would under a neighbour.
	filler := filepath.Join(h.StateDir, "filler")
	h.stop()
	h.Step = func(step string) error {
		if step == "store the memory" {
			var fs syscall.Statfs_t
			check(syscall.Statfs(h.StateDir, &fs))
			file := must(os.Create(filler))
			defer file.Close()
			check(syscall.Fallocate(int(file.Fd()), 0, 0, int64(fs.Bavail)*fs.Bsize-4<<20))
		}
		return nil
	}
	h.start()
	s = h.get(s.ID())
	wantCode(t, s.Pause(t.Context()), codes.ResourceExhausted, "disk is full")
	wantCode(t, s.Pause(t.Context()), codes.ResourceExhausted, "MiB free")
	check(os.Remove(filler))
	_, err := s.Fork(t.Context(), session.ForkOptions{})
	wantCode(t, err, codes.ResourceExhausted, "disk is full")
	check(os.Remove(filler))
	h.wantOnly()

	h.stop()
	h.Step = nil
	h.start()
	s = h.get(s.ID())
	// Every page of the guest is touched: what tmpfs will not take, the cache does.
	sh(t, s, "dd if=/dev/vda of=/dev/shm/full bs=1M 2>/dev/null; cat /dev/vda >/dev/null")
	child := must(s.Fork(t.Context(), session.ForkOptions{}))[0]
	check(s.Pause(t.Context()))
	for _, s := range []*session.Session{s, child} {
		if got := sh(t, s, "cat /run/m"); got != "kept" || s.Info().Generation != 1 {
			t.Errorf("generation %d holds %q", s.Info().Generation, got)
		}
	}
}

// damage overwrites some bytes of the largest file under a pattern.
func damage(t *testing.T, pattern string) {
	t.Helper()
	var largest string
	var size int64
	for _, dir := range must(filepath.Glob(pattern)) {
		check(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if info := must(entry.Info()); info.Mode().IsRegular() && info.Size() > size {
				largest, size = path, info.Size()
			}
			return err
		}))
	}
	// The file may be a link that other tests' sessions share.
	check(sparse.Copy(largest+".copy", largest))
	check(os.Rename(largest+".copy", largest))
	file := must(os.OpenFile(largest, os.O_WRONLY, 0))
	must(file.WriteAt([]byte(strings.Repeat("damage", 1000)), min(size/2, 1024)))
	check(file.Close())
}

func TestDamagedPausedSessionResumesCold(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	s := h.create(nil)
	sh(t, s, "echo unsynced > /workspace/f")
	check(s.Pause(t.Context()))
	damage(t, filepath.Join(h.StateDir, "sessions", s.ID(), "snapshot-*"))
	wantCode(t, s.Resume(t.Context(), false, nil), codes.DataLoss, "--cold")
	if s.Info().State != paused {
		t.Fatalf("the session is %v", s.Info().State)
	}
	check(s.Resume(t.Context(), true, nil))
	if got := sh(t, s, "cat /workspace/f"); got != "unsynced" || s.Info().Generation != 2 {
		t.Errorf("generation %d holds %q", s.Info().Generation, got)
	}
	h.wantOnly()
}

func TestTemplatesAreRebuiltAndSessionsSurviveAnUpgrade(t *testing.T) {
	assets := ownAssets(t)
	t.Parallel()
	h := newHost(t, assets)
	templates := func() []string {
		return must(filepath.Glob(filepath.Join(h.Images.Dir(), "templates", "*", "*", "seal")))
	}
	live, asleep := h.create(nil), h.create(nil)
	for _, s := range []*session.Session{live, asleep} {
		sh(t, s, "hostname > /run/m")
	}
	check(asleep.Pause(t.Context()))
	old := templates()
	check(filepath.Walk(filepath.Dir(old[0]), func(path string, info fs.FileInfo, err error) error {
		if owner := info.Sys().(*syscall.Stat_t).Uid; owner != 0 || info.Mode()&0o022 != 0 {
			t.Errorf("%s is uid %d's, with mode %v", path, owner, info.Mode())
		}
		return err
	}))

	h.stop()
	upgraded := filepath.Join(t.TempDir(), "glovebox-agent")
	check(os.WriteFile(upgraded, append(must(os.ReadFile(h.AgentPath)), "a later build"...), 0o755))
	h.AgentPath, h.TemplateRetention = upgraded, time.Nanosecond
	h.start()
	h.await("the old template to be collected", func() bool { return len(templates()) == 0 })
	for _, s := range []*session.Session{live, asleep} {
		if got := sh(t, h.get(s.ID()), "cat /run/m"); got != s.ID() {
			t.Errorf("session %s holds %q", s.ID(), got)
		}
		check(h.get(s.ID()).Kill(t.Context(), "done"))
	}
	check(h.create(nil).Kill(t.Context(), "done"))
	if now := templates(); len(now) != 1 || now[0] == old[0] {
		t.Fatalf("the templates were %q, and are %q", old, now)
	}

	// A build makes room in its tenant's quota, but never by removing itself.
	h.stop()
	h.Tenants, h.TemplateRetention = tenants{"default": {TemplateBytes: 1}}, 0
	h.start()
	built := filepath.Dir(templates()[0])
	spare := filepath.Join(filepath.Dir(built), "spare")
	check(exec.Command("cp", "-a", built, spare).Run())
	check(os.WriteFile(spare+".lock", nil, 0o600))
	for _, part := range []string{"memory", "disk"} {
		before := fmt.Sprint(must(os.Stat(templates()[0])).ModTime())
		damage(t, filepath.Join(filepath.Dir(templates()[0]), part))
		s := h.create(nil)
		sh(t, s, "touch /workspace/f")
		check(s.Kill(t.Context(), "done"))
		if fmt.Sprint(must(os.Stat(templates()[0])).ModTime()) == before {
			t.Errorf("a template with a damaged %s was not rebuilt", part)
		}
	}
	if now := templates(); len(now) != 1 || filepath.Dir(now[0]) != built {
		t.Errorf("over its quota, the tenant has the templates %q", now)
	}
}
