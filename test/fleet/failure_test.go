package fleet_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"glovebox/daemon/fault"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
	"glovebox/test/modelserver"
)

func TestFailuresLoseNothingAndNameTheirCause(t *testing.T) {
	harness.Long(t, "it restarts every server")
	r := newRig(t, 2, settings{"keep_objects": "1s"})
	r.addHosts("a")
	s, api := r.create(nil), r.api()
	r.addHosts("b", "c")
	pause := func() error {
		_, err := api.Sessions.PauseSession(r.Context(), &v1.PauseSessionRequest{SessionId: s.ID})
		return err
	}
	resume := func() error {
		_, err := api.Sessions.ResumeSession(r.Context(), &v1.ResumeSessionRequest{SessionId: s.ID})
		return err
	}

	t.Log("a replica is killed in mid-stream")
	cli := r.replicas[0].Start("session", "exec", s.ID, "--", "sh", "-c", "echo before; until [ -e /tmp/go ]; do sleep 0.2; done; echo after")
	cli.WaitFor("before")
	r.replicas[0].Daemon.Kill()
	r.sh(s, "touch /tmp/go")
	r.replicas[0].Daemon.Restart()
	want(t, "the command", cli.Wait().Stdout, "before\nafter\n")

	t.Log("a host's daemon restarts")
	attached := must.Get(api.Processes.AttachProcess(t.Context(), &v1.AttachProcessRequest{SessionId: s.ID, Spec: shell("until [ -e /tmp/again ]; do sleep 0.2; done; echo still")}))(t)
	must.Get(attached.Recv())(t)
	r.hosts["a"].Daemon.Restart()
	r.sh(s, "touch /tmp/again")
	want(t, "the stream that was open", string(must.Get(attached.Recv())(t).GetOutput().GetData()), "still\n")

	t.Log("PostgreSQL crashes among writes")
	journal, back := r.follow(api, s), make(chan struct{})
	r.startTask(s, modelserver.Reply{Calls: []modelserver.Call{modelserver.Bash("echo through")}, Hold: back}, modelserver.Reply{Text: "done"})
	var acknowledged []string
	var refusal error
	var writer sync.WaitGroup
	started := make(chan struct{})
	writer.Go(func() {
		for i := 0; refusal == nil; i++ {
			if _, refusal = api.Secrets.SetSecret(r.Context(), &v1.SetSecretRequest{Name: fmt.Sprint("s", i%900), Value: "v"}); refusal == nil {
				acknowledged = append(acknowledged, fmt.Sprint("s", i%900))
			}
			if i == 50 {
				close(started)
			}
		}
	})
	<-started
	r.Postgres.Stop()
	close(back)
	writer.Wait()
	wantFault(t, refusal, fault.DatabaseDown, "database does not answer")
	must.Do(t, r.Postgres.Restart())
	var stored *v1.ListSecretsResponse
	must.Do(t, api.Retry(r.Context(), func() (err error) {
		stored, err = api.Secrets.ListSecrets(r.Context(), &v1.ListSecretsRequest{})
		return err
	}))
	for _, name := range acknowledged {
		want(t, name+" is stored", slices.ContainsFunc(stored.Secrets, func(s *v1.Secret) bool { return s.Name == name }), true)
	}
	journal.untilFinished()
	want(t, "the run's result", fmt.Sprint(journal.results()), "[through]")

	t.Log("S3 is down")
	r.sh(s, "head -c 3000000 /dev/urandom >/workspace/f")
	sum := r.sh(s, "sha256sum /workspace/f")
	objects := func() map[string]int64 { return must.Get(r.S3.List(r.Context(), "chunks/"))(t) }
	ofImage := objects()
	r.S3.Stop()
	wantFault(t, pause(), fault.ObjectStoreFailing, "does not answer")
	_, err := api.Hosts.DrainHost(r.Context(), &v1.DrainHostRequest{Host: "a"})
	wantFault(t, err, fault.DrainIncomplete, "object store")
	want(t, "the file", r.sh(s, "sha256sum /workspace/f"), sum)
	must.Do(t, r.S3.Restart())

	t.Log("S3 returns a damaged object")
	must.Do(t, pause())
	api.MustRun("host", "drain", "a")
	var name string
	must.Do(t, r.Postgres.Exec(r.Context(), r.Database, "SELECT 'chunks/' || encode(substr(hash, 1, 16), 'hex') || '-' || id FROM chunks JOIN chunk_uses ON chunk = id WHERE holder = '"+s.ID+"' LIMIT 1", &name))
	whole := must.Get(r.S3.Get(r.Context(), name))(t)
	must.Do(t, r.S3.Put(r.Context(), name, whole[:len(whole)-1]+string([]byte{^whole[len(whole)-1]})))
	wantFault(t, resume(), fault.Damaged, name)
	must.Do(t, r.S3.Put(r.Context(), name, whole))
	must.Do(t, resume())
	want(t, "the file and the generation", fmt.Sprintln(r.sh(s, "sha256sum /workspace/f"), r.info(s).Generation), fmt.Sprintln(sum, 1))

	t.Log("what nothing refers to is collected")
	must.Get(api.Sessions.KillSession(r.Context(), &v1.KillSessionRequest{SessionId: s.ID}))(t)
	r.Eventually("only the image's objects to be left", func() bool { return maps.Equal(objects(), ofImage) })
	want(t, "the error for an ended session", strings.Contains(fmt.Sprint(resume()), "has ended"), true)
}
