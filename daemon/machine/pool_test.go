package machine

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
)

// countedPool is a pool of empty VMs, in a synctest bubble.
type countedPool struct {
	*pool
	t                  *testing.T
	started, discarded atomic.Int32
	claimed            int32
}

func withPool(t *testing.T, size int, test func(*countedPool)) {
	synctest.Test(t, func(t *testing.T) {
		p := &countedPool{t: t}
		start := func(context.Context, Shape) (*VM, error) {
			p.started.Add(1)
			return &VM{}, nil
		}
		p.pool = newPool(size, func() bool { return false }, start, func(*VM) { p.discarded.Add(1) }, hclog.NewNullLogger())
		test(p)
		if p.close(); p.started.Load() != p.claimed+p.discarded.Load() {
			t.Errorf("of %d VMs, %d were claimed and %d discarded", p.started.Load(), p.claimed, p.discarded.Load())
		}
	})
}

// create does what a new session does, and reports whether it started warm.
func (p *countedPool) create(tenant string, vcpus uint32) bool {
	shape := Shape{Tenant: tenant, VCPUs: vcpus}
	warm := p.take(shape) != nil
	if warm {
		p.claimed++
	}
	p.want(shape, false)
	time.Sleep(time.Second)
	if p.count() > p.size*fullShapes {
		p.t.Errorf("the pool holds %d VMs", p.count())
	}
	return warm
}

func TestActiveTenantsDoNotEvictEachOther(t *testing.T) {
	for _, c := range []struct{ size, tenants, wantWarm int }{{2, 4, 4}, {2, 5, 5}, {2, 8, 8}, {2, 12, 8}, {1, 5, 4}} {
		withPool(t, c.size, func(p *countedPool) {
			round := func() (warm int) {
				for tenant := range c.tenants {
					if p.create(fmt.Sprint(tenant), 1) {
						warm++
					}
				}
				return warm
			}
			round()
			discarded := p.discarded.Load()
			for range 3 {
				if warm := round(); warm != c.wantWarm || p.discarded.Load() != discarded {
					t.Errorf("%+v: %d started warm, and %d more VMs were discarded", c, warm, p.discarded.Load()-discarded)
				}
			}
		})
	}
}

func TestAPlaceInThePoolGoesToWhoeverNeedsIt(t *testing.T) {
	withPool(t, 1, func(p *countedPool) {
		for vcpus := range uint32(10) {
			p.create("greedy", vcpus)
		}
		for _, tenant := range []string{"a", "b", "c"} {
			if p.create(tenant, 1); !p.create(tenant, 1) {
				t.Errorf("one tenant's many shapes kept %s out", tenant)
			}
		}
		time.Sleep(poolActive)
		if p.create("d", 1); !p.create("d", 1) {
			t.Error("shapes that are no longer in use kept a tenant out")
		}
		p.want(Shape{}, true)
		time.Sleep(poolIdle + time.Second)
		if p.dropIdle(); p.count() != 1 || p.take(Shape{}) == nil {
			t.Error("the default shape is not all that is left of an idle pool")
		}
		p.claimed++
	})
}
