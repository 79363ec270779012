package session

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/fault"
	"glovebox/daemon/machine"
	"glovebox/daemon/store"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

var allEvents = []event{
	evStart, evStall, evUnstall, evFreeze, evThaw, evPause, evIdle, evDrain, evLoad, evResume, evBoot, evInherit, evAttach, evLose, evRewind, evMove, evRecover, evEnd,
}

// malformed says how a record contradicts its state, if it does.
func (r record) malformed() string {
	info, isPaused := r.info, traits[r.State].api == apiPaused
	for problem, found := range map[string]bool{
		"the API's state is another":           info.State != traits[r.State].api,
		"stalled is wrong":                     r.State != unattached && info.Stalled != r.State.isStalled(),
		"its lifetime runs while it is paused": isPaused && (info.ExpireTime != nil || r.LifeLeft <= 0 || r.PauseTime.IsZero()),
		"it keeps a part of a pause":           !isPaused && (r.pauseDetail != pauseDetail{} || r.pausedMemoryBytes != 0),
		"it never expires":                     !isPaused && r.State != ended && info.ExpireTime == nil,
		"it has no way back from a resume":     (r.State == resuming || r.State == unattachedResuming) != (pauseEvents[r.ResumingFrom] != ""),
		"its end time is wrong":                (r.State == ended) != (info.EndTime != nil),
		"it runs in generation 0":              info.Generation == 0 && r.State != starting && r.State != ended,
	} {
		if found {
			return problem
		}
	}
	return ""
}

// TestEveryPathThroughTheTable tries each event after each path of up to seven.
func TestEveryPathThroughTheTable(t *testing.T) {
	first := record{info: &v1.Session{Spec: &v1.SessionSpec{Lifetime: durationpb.New(time.Hour)}}}
	(&Engine{}).initialize(&first)
	taken := map[string]bool{}
	var walk func(from record, path []event)
	walk = func(from record, path []event) {
		for _, ev := range allEvents {
			to, allowed := transitions[from.State][ev]
			edge := fmt.Sprint(from.State, " ", ev)
			if !allowed && taken[edge] {
				continue
			}
			taken[edge] = true
			r := from.clone()
			err := r.apply(ev, "", time.Now())
			switch grew := r.info.Generation - from.info.Generation; {
			case !allowed:
				if err == nil || !proto.Equal(r.info, from.info) || !reflect.DeepEqual(r.detail, from.detail) {
					t.Fatalf("after %v, %s was not refused without a trace", path, ev)
				}
			case err != nil || r.State != to || r.malformed() != "":
				t.Fatalf("after %v, %s gave %s: %v %s", path, ev, r.State, err, r.malformed())
			case (grew == 1) != (ev == evLose || ev == evRewind || ev == evRecover || ev == evStart) || grew > 1:
				t.Fatalf("after %v, %s took the generation to %d", path, ev, r.info.Generation)
			case len(path) < 7:
				walk(r, append(slices.Clone(path), ev))
			}
		}
	}
	walk(first, nil)
	if want := len(transitions) * len(allEvents); len(taken) != want {
		t.Errorf("%d pairs of a state and an event were reached, of %d", len(taken), want)
	}
}

func TestRulesOfTheTable(t *testing.T) {
	if !slices.Equal(sortedKeys(transitions), sortedKeys(traits)) {
		t.Fatalf("the states are %v, and those with traits %v", sortedKeys(transitions), sortedKeys(traits))
	}
	for from, row := range transitions {
		is := traits[from]
		if (row[evEnd] == ended) == (from == ended) {
			t.Errorf("%s: every state but ended must be able to end", from)
		}
		if _, inherits := row[evInherit]; is.storedAs == "" && inherits != (is.chargesVM && from != starting) {
			t.Errorf("%s: a stored state is inherited exactly if it may have a whole VM", from)
		}
		if as := traits[is.storedAs]; is.storedAs != "" && (as.storedAs != "" || as.api != is.api) {
			t.Errorf("%s: it must be stored as a state that is stored itself, and looks the same", from)
		}
		if _, stalls := row[evStall]; is.attached && stalls == from.isStalled() {
			t.Errorf("%s: a full disk must be able to stall every VM that runs", from)
		}
		for ev, to := range row {
			if !slices.Contains(allEvents, ev) {
				t.Errorf("%s is not tested", ev)
			}
			if is.attached && traits[to].api == apiPaused && is.storedAs == "" && ev != evRewind && ev != evRecover {
				t.Errorf("%s pauses without a snapshot", from)
			}
		}
	}
}

func TestWhoGetsTheGuest(t *testing.T) {
	// New work, Continuing work, and Continuing work on a drained host.
	want := map[state]string{
		starting: "wait wait wait", running: "lease lease lease", frozen: "wait wait wait",
		stalled: "refuse wait wait", frozenStalled: "refuse wait wait",
		paused: "wake wait wait", idle: "wake wake wake", moving: "wake wake wake", drained: "wake wake wait", resuming: "wake wake wake",
		unattached: "wake wake wake", unattachedResuming: "wake wake wake", stopped: "wake wake wake", ended: "wait wait wait",
	}
	for st := range transitions {
		var got []string
		for _, work := range [][2]bool{{false, true}, {true, false}, {true, true}} {
			next, err := st.accessFor(work[0], work[1])
			name := map[access]string{accessLease: "lease", accessWait: "wait", accessWake: "wake"}[next]
			if fault.Of(err) == fault.DiskFull {
				name = "refuse"
			}
			got = append(got, name)
		}
		if strings.Join(got, " ") != want[st] {
			t.Errorf("%s: got %v, want %s", st, got, want[st])
		}
	}
}

func TestVersion1RecordsMapOntoTheStates(t *testing.T) {
	const (
		shape = `"shape":{"tenant":"a","vmm_dir":"/var/cache/glovebox/vmm/qemu-0123","kernel":"/var/cache/glovebox/kernels/1/vmlinux",` +
			`"initramfs":"/var/cache/glovebox/boot/2.cpio","image_digest":"sha256:3","image_path":"/var/cache/glovebox/roots/3.sqfs",` +
			`"vcpus":2,"memory_bytes":536870912,"disk_bytes":4294967296,"writable_root":true}`
		asleep = `,"snapshot":"snapshot-x","life_left_ns":60000000000`
	)
	for _, c := range []struct {
		info       *v1.Session
		detail     string
		want, back state
	}{
		{&v1.Session{State: apiStarting}, "", starting, ""},
		{&v1.Session{State: apiRunning, Reason: "resumed"}, "", running, ""},
		{&v1.Session{State: apiRunning, Stalled: true}, "", stalled, ""},
		{&v1.Session{State: apiPaused, Reason: "it was told to pause"}, asleep, paused, ""},
		{&v1.Session{State: apiPaused, Reason: "its lifetime ran out"}, asleep, paused, ""},
		{&v1.Session{State: apiPaused, Reason: "it was idle"}, asleep, idle, ""},
		{&v1.Session{State: apiPaused, Reason: "the host was drained"}, asleep, drained, ""},
		{&v1.Session{State: apiPaused, Reason: "it was idle"}, asleep + `,"resuming":"1 b"`, resuming, idle},
		{&v1.Session{State: apiPaused, Reason: "it was told to pause"}, asleep + `,"resuming":"1 b","resuming_vm":"v"`, resuming, paused},
		{&v1.Session{State: apiStopped, Reason: "it was idle"}, "", stopped, ""},
		{&v1.Session{State: apiEnded, Reason: "it was idle"}, asleep, ended, ""},
	} {
		c.info.Spec = &v1.SessionSpec{}
		old := must.Get(decodeRecord(store.Session{Info: c.info, Detail: []byte("{" + shape + c.detail + "}")}))(t)
		row := must.Get(old.encode())(t)
		if strings.Contains(string(row.Detail), "/") {
			t.Errorf("a path was stored again: %s", row.Detail)
		}
		wantShape := machine.Shape{Tenant: "a", VMM: "qemu-0123", ImageDigest: "sha256:3", VCPUs: 2, MemoryBytes: 512 << 20, DiskBytes: 4 << 30, WritableRoot: true}
		for _, r := range []record{old, must.Get(decodeRecord(row))(t)} {
			keepsPause := r.Snapshot == "snapshot-x" && r.LifeLeft == time.Minute
			if r.State != c.want || r.ResumingFrom != c.back || r.Shape != wantShape || keepsPause != (c.info.State == apiPaused) || (r.DiskStamp != "") != (c.back != "") {
				t.Errorf("%v with %s became %+v", c.info, c.detail, r.detail)
			}
		}
	}
	if _, err := decodeRecord(store.Session{Info: &v1.Session{}, Detail: []byte(`{"version":2,"state":"hibernating"}`)}); err == nil {
		t.Error("a state that is not known was read")
	}
}
