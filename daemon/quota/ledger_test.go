package quota

import (
	"errors"
	"strings"
	"testing"

	"glovebox/daemon/fault"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

func TestAReservationIsAllOrNothingAndNeverCountsTwice(t *testing.T) {
	l := NewLedger(Usage{MemoryBytes: 3 << 20}, 1<<30)
	small, large := &v1.Tenant{Name: "small", Quota: &v1.Quota{Sessions: 2}}, &v1.Tenant{Name: "large"}
	vm := Usage{Sessions: 1, MemoryBytes: 1 << 20}
	a, b, c := l.Open("small"), l.Open("small"), l.Open("small")
	if _, err := l.Reserve(small, vm, a, b, c); !errors.Is(err, fault.OverQuota) || l.Usage("") != (Usage{}) {
		t.Fatalf("three sessions gave %v, and left %+v", err, l.Usage(""))
	}
	releaseA := must.Get(l.Reserve(small, vm, a))(t)
	a.Hold(vm)
	releaseB := must.Get(l.Reserve(small, vm, b))(t)
	_, err := l.Reserve(large, vm, l.Open("large"), l.Open("large"))
	if !errors.Is(err, fault.HostFull) || !strings.Contains(err.Error(), "memory is 3.0 MiB, with 2.0 MiB in use") {
		t.Errorf("past the host's limit: %v", err)
	}
	releaseA()
	releaseB()
	if l.Usage("small") != vm {
		t.Errorf("after the releases the tenant is charged %+v", l.Usage("small"))
	}

	// A session that is over a lowered quota can still have what it does not exceed.
	a.Hold(Usage{Sessions: 1, DiskBytes: 9})
	must.Get(l.Reserve(&v1.Tenant{Name: "small", Quota: &v1.Quota{DiskBytes: 1}}, Usage{Sessions: 1, DiskBytes: 9, VCPUs: 1}, a))(t)()
	if a.Hold(Usage{}); len(l.tenants) != 0 || l.Usage("") != (Usage{}) {
		t.Errorf("an empty ledger keeps %v and %+v", l.tenants, l.Usage(""))
	}
}

func TestGatewaysCountAgainstTheHostAlone(t *testing.T) {
	const guest, host = 4 * gatewayBytes, 40 * gatewayBytes
	for limit, want := range map[uint64]uint32{host: 8, host / 2: 5, 2 * host: 20} {
		l := NewLedger(Usage{MemoryBytes: limit}, host)
		tenant := &v1.Tenant{Name: "a", Quota: &v1.Quota{MemoryBytes: 21 * guest}}
		var err error
		for err == nil {
			_, err = l.Reserve(tenant, Usage{VMs: 1, MemoryBytes: guest}, l.Open("a"))
		}
		if got := l.Usage("a"); !errors.Is(err, fault.HostFull) || got.VMs != want || got.MemoryBytes != uint64(want)*guest {
			t.Errorf("under a limit of %d MiB the tenant is charged %+v, want %d VMs: %v", limit>>20, got, want, err)
		}
	}
}
