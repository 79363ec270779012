package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	"glovebox/daemon/store/storetest"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/backend"
)

func TestMain(m *testing.M) { backend.Main(m) }

// directoryOf never reads a store.
func directoryOf(hosts ...*v1.Host) *Directory {
	d := NewDirectory(nil, "", store.RoleAPI, store.RoleHost)
	d.replace(hosts, time.Now().Add(time.Hour))
	return d
}

func ready(id string, vcpus uint32) *v1.Host {
	return &v1.Host{Id: id, State: v1.HostState_HOST_STATE_READY, MachineType: "type of " + id, Reserved: &v1.Resources{Vcpus: vcpus}, Limit: &v1.Resources{Vcpus: 100}}
}

func TestWhichHostIsChosen(t *testing.T) {
	cordoned, fenced, one := ready("cordoned", 0), ready("fenced", 0), Need{VCPUs: 1}
	cordoned.CordonedBy, fenced.State = store.ByOperator, v1.HostState_HOST_STATE_FENCED
	for _, c := range []struct {
		wish   Wish
		host   string
		reason *fault.Reason
	}{
		{Wish{Need: one}, "light", nil},
		{Wish{Need: one, MachineType: "type of heavy"}, "heavy", nil},
		{Wish{Need: one, MachineType: "type of full"}, "light", nil},
		{Wish{MachineType: "type of full"}, "full", nil},
		{Wish{Need: one, Except: []string{"light"}}, "heavy", nil},
		{Wish{Need: one, Except: []string{"light", "heavy"}}, "full", nil},
		{Wish{Need: one, Except: []string{"light", "heavy"}, MustFit: true}, "", fault.HostFull},
		{Wish{Except: []string{"light", "heavy", "full"}}, "", fault.HostUnreachable},
	} {
		host, _, err := directoryOf(cordoned, fenced, ready("light", 10), ready("heavy", 90), ready("full", 100)).Place(t.Context(), c.wish)
		if host != c.host || fault.Of(err) != c.reason {
			t.Errorf("%+v: got %q and %v, want %q and %v", c.wish, host, err, c.host, c.reason)
		}
	}
}

func TestAKindKeepsToOneHostUntilThatIsLoaded(t *testing.T) {
	fresh := func() *Directory { return directoryOf(ready("a", 0), ready("b", 0), ready("c", 0)) }
	place := func(d *Directory, kind string) string {
		host, done, err := d.Place(t.Context(), Wish{Need: Need{VCPUs: 1}, Kind: kind})
		must.Do(t, err)
		done()
		return host
	}
	d, counts := fresh(), map[string]int{}
	for i := range 240 {
		if counts[place(d, "kind")]++; i == 9 && counts[place(fresh(), "kind")] != 10 {
			t.Errorf("the first ten went to %v, and not all where another replica would send them", counts)
		}
	}
	if spread := slices.Sorted(maps.Values(counts)); len(spread) != 3 || spread[2] > 91 {
		t.Errorf("all went to %v", counts)
	}
	clear(counts)
	for i := range 300 {
		counts[place(fresh(), fmt.Sprint("kind ", i))]++
	}
	if spread := slices.Sorted(maps.Values(counts)); len(spread) != 3 || spread[0] < 60 {
		t.Errorf("300 kinds went to %v", counts)
	}
}

func TestReplicasAgreeOnTheOldest(t *testing.T) {
	gone := ready("0", 0)
	gone.State = v1.HostState_HOST_STATE_FENCED
	d := directoryOf(ready("3", 0), ready("1", 0), gone, ready("2", 0))
	for id, want := range map[string]string{"1": "[] [2 3]", "3": "[1 2] []", "4": "[1 2 3] []"} {
		if before, after, err := d.Around(t.Context(), id); err != nil || fmt.Sprint(before, after) != want {
			t.Errorf("around %s: got %v %v (%v), want %s", id, before, after, err, want)
		}
	}
}

func TestALeaseThatAnotherHasTakenIsLostForGood(t *testing.T) {
	s, m := storetest.OpenFleet(t, backend.SharedPostgres(t), "h"), store.Member{ID: "h", Role: store.RoleHost, Lease: time.Hour, Takeover: 2 * time.Hour}
	old := must.Get(Join(t.Context(), s, m))(t)
	if must.Do(t, old.Report(t.Context(), nil)); !old.Holds() {
		t.Fatal("a renewed lease does not hold")
	}
	next := must.Get(Join(t.Context(), s, m))(t)
	if err := old.Report(t.Context(), nil); !errors.Is(err, store.ErrLeaseEnded) || old.Holds() || !next.Holds() {
		t.Errorf("got %v, and the two hold: %v, %v", err, old.Holds(), next.Holds())
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	lost := 0
	if old.Keep(ctx, hclog.NewNullLogger(), func() { lost++ }); lost != 1 {
		t.Errorf("its loss was told %d times", lost)
	}
}

func TestKeysAreMadeOnceAndEachRoleGetsItsOwn(t *testing.T) {
	k := Keys(t.TempDir())
	must.Do(t, k.Generate(""))
	first := must.Get(k.Objects())(t)
	if must.Do(t, k.Generate("")); string(must.Get(k.Objects())(t)) != string(first) {
		t.Error("a second run replaced a key")
	}
	for role, lacks := range map[store.Role][]string{
		store.RoleAPI: {"host.key", "objects.key"}, store.RoleHost: {"api.key", "secrets.key"}, RoleHolder: {"api.key", "host.key", "objects.key", "secrets.key"},
	} {
		must.Do(t, k.Check(role))
		for _, name := range lacks {
			if must.Get(os.Stat(k.path(name)))(t); slices.Contains(Files(role), name) {
				t.Errorf("the role %s gets %s", role, name)
			}
		}
	}
	must.Do(t, errors.Join(os.Rename(k.path("api.key"), k.path("host.key")), os.Rename(k.path("api.crt"), k.path("host.crt"))))
	for role, cause := range map[store.Role]string{store.RoleHost: "host.glovebox.internal", store.RoleAPI: "api."} {
		if err := k.Check(role); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("the role %s: got %v, want %q", role, err, cause)
		}
	}
}
