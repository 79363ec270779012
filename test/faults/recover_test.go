package faults_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

func TestAKillInsideAResumeLosesNothing(t *testing.T) {
	t.Parallel()
	s := serve(t, harness.New(t), "pool_size: 0\n")
	session := s.create(nil)
	s.plant(session)
	for _, delay := range []time.Duration{0, 10 * time.Millisecond, 40 * time.Millisecond, 160 * time.Millisecond} {
		s.h.MustRun("session", "pause", session.ID)
		resume := s.h.Start("session", "resume", session.ID)
		for deadline := time.Now().Add(harness.StepTimeout()); len(s.h.VMMs()) == 0 && time.Now().Before(deadline); {
		}
		time.Sleep(delay)
		s.Kill()
		_ = resume.Cmd.Process.Kill()
		s.Restart()
		s.wantMarks(session, "memory disk")
	}
	s.finish()
}

func TestRecoveryTriesAgain(t *testing.T) {
	t.Parallel()
	s := serve(t, harness.New(t), "pool_size: 0\n")
	session := s.create(nil)
	s.plant(session)
	// Without its console, a healthy VM cannot be attached to.
	hideConsole := func() (restore func()) {
		s.Kill()
		found, err := filepath.Glob(filepath.Join(s.h.StateDir, "jails", "*", "console"))
		s.must(err)
		s.must(os.Rename(found[0], found[0]+".away"))
		s.Restart()
		_, err = s.api.Files.StatFile(s.h.Context(), &v1.StatFileRequest{SessionId: session.ID, Path: "/"})
		s.wantError(err, codes.Unavailable, "take it over")
		return func() { s.must(os.Rename(found[0]+".away", found[0])) }
	}
	hideConsole()()
	s.wantMarks(session, "memory disk")

	hideConsole()
	s.h.MustRun("session", "resume", "--cold", session.ID)
	s.wantMarks(session, "disk")

	hideConsole()
	s.finish()
}

func TestANewHostKernelBootsTheDisk(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	s := serve(t, h, "pool_size: 0\n")
	session := s.create(nil)
	s.plant(session)
	h.MustRun("drain")
	s.Stop()

	// setarch has uname report another release.
	s.Process = h.StartCmd(h.Program("setarch", "--uname-2.6", h.Binary, "serve", "--config", "config.yaml"))
	s.wantMarks(session, "disk")
	s.wantInJournal(session, "host kernel")
	if reason := s.info(session).Reason; !strings.Contains(reason, "booted from its disk") {
		t.Errorf("the reason is %q", reason)
	}
	s.finish()
}
