package fleet_test

import (
	"bufio"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"glovebox/daemon/fault"
	"glovebox/internal/client"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
	"glovebox/test/modelserver"
)

// awaitUpload returns once the session has an upload that began after the call.
func (r *rig) awaitUpload(s client.Session) {
	r.t.Helper()
	query := fmt.Sprintf("SELECT count(*) = 1 FROM uploads WHERE holder = '%s' AND manifest IS NOT NULL AND (detail::json ->> 'time')::timestamptz > '%s'",
		s.ID, time.Now().Add(time.Second).Format(time.RFC3339Nano))
	r.Eventually("an upload", func() (done bool) { return r.Postgres.Exec(r.Context(), r.Database, query, &done) == nil && done })
}

func (r *rig) stateOf(host string) v1.HostState {
	reply, _ := r.api().Hosts.ListHosts(r.Context(), &v1.ListHostsRequest{})
	for _, h := range reply.GetHosts() {
		if h.Name == host {
			return h.State
		}
	}
	return v1.HostState_HOST_STATE_UNSPECIFIED
}

// powerOff ends a host's daemon and all of its VMs.
func powerOff(host *harness.Member) {
	host.Daemon.Kill()
	for _, pid := range append(host.VMMs(), host.Gateways()...) {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
}

func TestALostHostsSessionsGoOnFromTheirUploads(t *testing.T) {
	harness.Long(t, "it waits for leases to run out")
	r := newRig(t, 2, shortLease(settings{"upload_every": "10s"}))
	r.addHosts("a")
	working, resting := r.create(nil), r.create(nil)
	r.sh(resting, "echo all >/workspace/f")
	must.Get(r.api().Sessions.PauseSession(r.Context(), &v1.PauseSessionRequest{SessionId: resting.ID}))(t)
	r.start(working, "sleeper", "sleep 100000")
	r.addHosts("b", "c")

	uploaded, lost := make(chan struct{}), make(chan struct{})
	bash := func(command string, hold chan struct{}) modelserver.Reply {
		return modelserver.Reply{Calls: []modelserver.Call{modelserver.Bash(command)}, Hold: hold}
	}
	journal := r.follow(r.replicas[0], working)
	isResult := func(e *v1.Event) bool { return e.GetAgent().GetToolResult() != nil }
	r.startTask(working, bash("echo kept >/workspace/f", nil), bash("echo undone >>/workspace/f", uploaded), bash("cat /workspace/f; pgrep -c sleep", lost), modelserver.Reply{Text: "done"})
	journal.until(isResult)
	r.awaitUpload(working)
	// With S3 away no later upload can succeed.
	r.S3.Stop()
	close(uploaded)
	journal.until(isResult)
	powerOff(r.hosts["a"])
	must.Do(t, r.S3.Restart())
	journal.until(func(e *v1.Event) bool { return e.GetAgent().GetUndone() != "" })
	close(lost)

	journal.untilFinished()
	want(t, "the file and the process", strings.Fields(journal.results()[2])[0]+" "+strings.Fields(journal.results()[2])[1], "kept 1")
	requests := r.model.Requests()
	told := strings.Join(requests[len(requests)-1].Texts, "\n")
	want(t, "the model is told of the one undone call in "+told, strings.Contains(told, "echo undone") && !strings.Contains(told, "echo kept"), true)
	want(t, "requests that the model refused", len(r.model.Rejected()), 0)
	want(t, "the generation", r.info(working).Generation, 2)
	want(t, "the paused session's file and generation", fmt.Sprintln(r.sh(resting, "cat /workspace/f"), r.info(resting).Generation), "all 1\n")
	want(t, "the host", r.stateOf("a"), v1.HostState_HOST_STATE_LOST)
}

// origin logs who sends it each line.
type origin struct {
	mu   sync.Mutex
	from []netip.Addr
}

func (o *origin) ServeHTTP(_ http.ResponseWriter, req *http.Request) {
	for lines := bufio.NewScanner(req.Body); lines.Scan(); {
		o.mu.Lock()
		o.from = append(o.from, netip.MustParseAddrPort(req.RemoteAddr).Addr())
		o.mu.Unlock()
	}
}

func (o *origin) log() []netip.Addr {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.from)
}

// sender keeps one request flowing, which needs no decision of the engine's, and makes another when that is cut.
const sender = `for i in $(seq 2000); do while echo line; do sleep 0.2; done | curl -s -T - https://origin.test/; sleep 0.2; done`

func TestTwoCopiesNeverBothAct(t *testing.T) {
	harness.Long(t, "it waits for leases to run out")
	for name, cut := range map[string]func(*harness.Member, bool) error{
		"cut off": func(m *harness.Member, on bool) error { return m.Net.Partition(on) },
		"hung": func(m *harness.Member, on bool) error {
			return m.Daemon.Cmd.Process.Signal(map[bool]syscall.Signal{true: syscall.SIGSTOP, false: syscall.SIGCONT}[on])
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, o := newRig(t, 2, shortLease(settings{"upload_every": "15s"})), &origin{}
			r.ServeWorld(o, "origin.test")
			r.addHosts("a")
			old, s := r.hosts["a"], r.create(&v1.SessionSpec{Policy: policy})
			r.addHosts("b", "c")
			r.start(s, "sender", sender)
			journal, release := r.follow(r.replicas[0], s), make(chan struct{})
			r.startTask(s, modelserver.Reply{Calls: []modelserver.Call{modelserver.Bash("echo once")}, Hold: release}, modelserver.Reply{Text: "done"})
			r.awaitUpload(s)
			before := len(o.log())
			r.Eventually("the first copy to send", func() bool { return len(o.log()) > before })

			must.Do(t, cut(old, true))
			journal.until(func(e *v1.Event) bool { return e.GetStateChanged().GetGeneration() == 2 })
			// The old copy's turn arrives too, if it still waits for one.
			close(release)
			next := r.hosts[r.info(s).Host].Net.Addr
			r.Eventually("the second copy to send", func() bool { return slices.Contains(o.log(), next) })
			want(t, "the old copy's VMs", len(old.VMMs()), 1)
			must.Do(t, cut(old, false))
			r.Eventually("the old host to return", func() bool { return r.stateOf("a") == v1.HostState_HOST_STATE_READY })
			old.AssertClean(old.Daemon.Process)

			journal.untilFinished()
			want(t, "the senders in turn", fmt.Sprint(slices.Compact(o.log())), fmt.Sprint([]netip.Addr{old.Net.Addr, next}))
			turns := slices.DeleteFunc(slices.Clone(journal.seen), func(e *v1.Event) bool { return e.GetAgent().GetModelTurn() == nil })
			want(t, "turns and results", fmt.Sprintln(len(turns), len(journal.results())), "2 1\n")
		})
	}
}

func TestAFencedHostCarriesOnWhenItReturnsInTime(t *testing.T) {
	harness.Long(t, "it waits for a lease to run out")
	config := shortLease(settings{})
	config["takeover"] = "1h"
	r, o := newRig(t, 1, config), &origin{}
	r.ServeWorld(o, "origin.test")
	r.addHosts("a")
	host, s := r.hosts["a"], r.create(&v1.SessionSpec{Policy: policy})
	r.start(s, "sender", sender)
	journal := r.follow(r.api(), s)
	r.startTask(s, modelserver.Reply{Calls: []modelserver.Call{modelserver.Bash("until [ -e /tmp/go ]; do sleep 0.2; done; echo whole")}}, modelserver.Reply{Text: "done"})
	journal.until(func(e *v1.Event) bool { return strings.HasPrefix(e.GetProcessStarted().GetProcessId(), "tool-") })
	r.Eventually("the session to send", func() bool { return len(o.log()) > 0 })
	vmm := host.VMMs()

	must.Do(t, host.Net.Partition(true))
	host.Daemon.WaitFor("lease has run out")
	before := len(o.log())
	_, err := r.api().Files.StatFile(r.Context(), &v1.StatFileRequest{SessionId: s.ID, Path: "/"})
	wantFault(t, err, fault.HostUnreachable, "lost touch")
	want(t, "what was sent meanwhile", len(o.log()), before)

	must.Do(t, host.Net.Partition(false))
	r.Eventually("the session to send again", func() bool { return len(o.log()) > before })
	r.sh(s, "touch /tmp/go")
	journal.untilFinished()
	result := strings.Join(journal.results(), "|")
	want(t, "the one result is whole, and blames no policy: "+result, strings.HasPrefix(result, "whole") && !strings.Contains(result, "|") && !strings.Contains(result, "policy could"), true)
	want(t, "the generation and the VM", fmt.Sprintln(r.info(s).Generation, host.VMMs()), fmt.Sprintln(1, vmm))
	// Its gateway kept the end of the request that the fence cut.
	want(t, "the cut request is journaled", slices.ContainsFunc(journal.seen, func(e *v1.Event) bool { return e.GetNetwork().GetMethod() == "PUT" }), true)
}
