package egress

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	"glovebox/daemon/store/storetest"
	"glovebox/internal/must"
	"glovebox/jailer"
	gatewayv1 "glovebox/proto/glovebox/gateway/v1"
)

func TestGatewayStartsAtTheFirstPacket(t *testing.T) {
	r := newRig(t).open()
	must.Do(t, r.Sync())
	if _, err := os.Stat(r.vm.Host.JailDir); err == nil {
		t.Error("a quiet session has a place for a gateway")
	}
	for url, want := range map[string]string{"https://api.example.com": "true", "https://web.example.com": "false", "https://pinned.example.com": "false"} {
		if got, err := r.get(url); got != "authorized: "+want {
			t.Errorf("%s gave %q: %v", url, got, err)
		}
	}
	if _, err := r.get("https://other.example.com"); err == nil || r.refusals() != "no_rule" {
		t.Errorf("when the guest saw %v, the session knew of %q", err, r.refusals())
	}
	if events := r.events("api.example.com"); len(events) == 0 || events[len(events)-1].GetNetwork().GetStatus() != 200 || events[0].CallIds[0] != "call" {
		t.Errorf("the journal has %v", events)
	}

	// Every socket of the guest's namespace is the gateway's alone.
	var tables []byte
	must.Do(t, r.vm.Namespace.Do(func() error {
		for _, kind := range []string{"tcp", "udp", "packet"} {
			table, _ := os.ReadFile("/proc/thread-self/net/" + kind)
			tables = append(tables, table...)
		}
		return nil
	}))
	held := func(pid int) (count int) {
		fds, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, fd := range fds {
			target, _ := os.Readlink(fd)
			if inode, ok := strings.CutPrefix(target, "socket:["); ok && strings.Contains(strings.Join(strings.Fields(string(tables)), " ")+" ", " "+strings.TrimSuffix(inode, "]")+" ") {
				count++
			}
		}
		return count
	}
	r.eventually("only the gateway has its three sockets", func() bool { return held(r.pid()) >= 3 && held(os.Getpid()) == 0 })

	stream := r.stream("db.example.com")
	r.Close()
	wantReset(t, stream)
	if events := r.events("db.example.com"); r.pid() != 0 || len(events) == 0 || events[len(events)-1].GetNetwork().GetBytesSent() != 4 {
		t.Errorf("after Close the process is %d, and the journal has %v", r.pid(), events)
	}
}

func TestFullJournalRefusesNewConnectionsAndKeepsTheEnds(t *testing.T) {
	r := newRig(t).open()
	stream := r.stream("db.example.com")
	r.events("db.example.com") // stores the opening
	storetest.SetJournalQuota(t, r.config.Store, "default", 1)
	if body, err := r.get("https://web.example.com"); !strings.Contains(body, "journal_full") || r.refusals() != "journal_full" {
		t.Errorf("the guest got %q, %v, and the session knew of %q", body, err, r.refusals())
	}
	must.Do(t, echo(stream))
	storetest.SetJournalQuota(t, r.config.Store, "default", 1<<20)
	if body, err := r.get("https://web.example.com"); body != "authorized: false" {
		t.Errorf("with room again the guest got %q, %v", body, err)
	}
	storetest.SetJournalQuota(t, r.config.Store, "default", 1)
	r.Close()
	if events := r.events("db.example.com"); len(events) != 2 || events[1].GetNetwork().GetBytesSent() != 8 {
		t.Errorf("the journal has %v", events)
	}
}

func TestKilledGatewayComesBackAlone(t *testing.T) {
	r, neighbour := newRig(t).open(), newRig(t).open()
	stream, other := r.stream("db.example.com"), neighbour.stream("db.example.com")
	must.Do(t, r.Sync())
	must.Do(t, syscall.Kill(r.pid(), syscall.SIGKILL))
	r.eventually("it is dead", func() bool { return r.pid() == 0 })
	wantReset(t, stream)
	// The guest has cached the address.
	r.eventually("the address works again", func() bool {
		conn, err := r.vm.Namespace.DialContext(t.Context(), "tcp", stream.RemoteAddr().String())
		if err == nil {
			defer conn.Close()
			err = echo(conn)
		}
		return err == nil
	})
	must.Do(t, echo(other))
	if must.Do(t, r.Sync()); r.session.Sent.Load() != 8 {
		t.Errorf("the two processes sent %d bytes, want 8", r.session.Sent.Load())
	}
}

func TestStreamsOutliveTheEngine(t *testing.T) {
	r := newRig(t).open()
	long, short := r.stream("db.example.com"), r.stream("db.example.com")
	r.setGrant(context.Background())
	forSession := r.stream("ask.example.com")
	r.setGrant(t.Context())
	forCall := r.stream("ask.example.com")
	must.Do(t, r.Sync())
	pid := r.pid()
	r.Detach()

	must.Do(t, echo(long))
	must.Do(t, short.(*net.TCPConn).CloseWrite())
	must.Get(io.ReadAll(short))(t)
	fetched := make(chan error, 1)
	go func() { _, err := r.get("https://web.example.com"); fetched <- err }()

	// This engine dies with the short stream's end read, and not stored.
	var conn net.Conn
	must.Do(t, withSocketPath(must.Get(jailer.SidecarDir(r.vm.Host, r.vm.Spec.ID))(t), func(path string) (err error) {
		conn, err = net.Dial("unix", path)
		return err
	}))
	must.Get(protodelim.MarshalTo(conn, &gatewayv1.ToGateway{Kind: &gatewayv1.ToGateway_Hello{Hello: &gatewayv1.Hello{}}}))(t)
	for in, m := bufio.NewReader(conn), new(gatewayv1.ToEngine); m.GetEvent().GetBytesReceived() != 4 || m.GetEvent().Host != "db.example.com"; {
		must.Do(t, protodelim.UnmarshalFrom(in, m))
	}
	conn.Close()
	select {
	case err := <-fetched:
		t.Fatalf("a request was decided with no engine: %v", err)
	default:
	}

	r.open()
	must.Do(t, <-fetched)
	must.Do(t, echo(long))
	must.Do(t, echo(forSession))
	wantReset(t, forCall)
	if r.pid() != pid {
		t.Errorf("the gateway was %d and is %d", pid, r.pid())
	}
	r.Close()
	events := r.events("db.example.com")
	if len(events) != 4 {
		t.Fatalf("want two openings and two ends, got %v", events)
	}
	for end, opening := range map[int]int{2: 1, 3: 0} {
		if got := events[end].GetNetwork(); got.OpenedOffset == nil || *got.OpenedOffset != events[opening].Offset || got.BytesSent != []uint64{12, 4}[opening] {
			t.Errorf("%v does not end %v", got, events[opening])
		}
	}
}

func TestGatewayExitsWithoutAnEngineOrUnderNewSettings(t *testing.T) {
	r := newRig(t)
	stream := r.open().stream("db.example.com")
	r.Detach()
	r.config.OrphanTimeout = 50 * time.Millisecond
	must.Do(t, r.open().Sync())
	wantReset(t, stream)

	r.eventually("a new gateway answers", func() bool { _, err := r.get("https://web.example.com"); return err == nil })
	stream = r.stream("db.example.com")
	r.Detach()
	r.eventually("the gateway exits", func() bool { return r.pid() == 0 })
	wantReset(t, stream)
	r.open().stream("db.example.com")
}

func TestAdoptedGatewayMakesWayOnceItIsIdle(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.OrphanTimeout = 4 * time.Second
	stream := r.open().stream("db.example.com")
	r.Detach()
	must.Do(t, r.open().Sync())
	must.Do(t, echo(stream))
	must.Do(t, stream.Close())
	r.eventually("the gateway exits", func() bool { return r.pid() == 0 })
	r.eventually("a new gateway answers", func() bool { _, err := r.get("https://web.example.com"); return err == nil })
}

// A gateway of an earlier release meets `mask` or `indexes` as this one meets the key here.
func TestGatewayMakesWayForAPolicyThatItCannotRead(t *testing.T) {
	r := newRig(t)
	stream := r.open().stream("db.example.com")
	unmasked := strings.Replace(testPolicy, "secret: token", "secret: token, mask: false", 1)
	r.setRules(t, unmasked, "")
	r.mu.Lock()
	r.rules.PolicyText += "from_a_later_release: true\n"
	r.mu.Unlock()
	must.Do(t, r.Sync())
	wantReset(t, stream)

	r.setRules(t, unmasked, "")
	r.eventually("a new gateway gets the credential", func() bool { got, _ := r.get("https://api.example.com"); return got == "authorized: true" })
}

func TestWithdrawnIsClosedWhenSyncReturns(t *testing.T) {
	const narrow = "version: 1\nnetwork: {allow: [{host: db.example.com, ports: [7], protocol: tcp}], private_ranges: [10.1.0.0/16]}"
	for name, withdraw := range map[string]func(r *rig, endGrant func()){
		"policy":  func(r *rig, _ func()) { r.setRules(r.t, narrow, "") },
		"ceiling": func(r *rig, _ func()) { r.setRules(r.t, testPolicy, narrow) },
		"grant":   func(_ *rig, endGrant func()) { endGrant() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t).open()
			grant, endGrant := context.WithCancel(t.Context())
			defer endGrant()
			r.setGrant(grant)
			kept, withdrawn := r.stream("db.example.com"), r.stream("ask.example.com")
			withdraw(r, endGrant)
			must.Do(t, r.Sync())
			if r.refusals() == "" {
				t.Error("the session was not told why")
			}
			wantReset(t, withdrawn)
			must.Do(t, echo(kept))
		})
	}

	r := newRig(t)
	stream := r.open().stream("db.example.com")
	r.Detach()
	must.Do(t, r.Kill(r.vm))
	wantReset(t, stream)

	stream = r.open().stream("db.example.com")
	must.Do(t, syscall.Kill(r.pid(), syscall.SIGSTOP))
	r.Detach()
	r.config.ReplyTimeout = 200 * time.Millisecond
	r.open().setRules(t, "", "")
	if must.Do(t, r.Sync()); r.pid() != 0 {
		t.Error("a gateway that hangs is still there")
	}
	wantReset(t, stream)
}
