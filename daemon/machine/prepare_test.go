package machine

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"

	"glovebox/daemon/guest"
	"glovebox/daemon/step"
	"glovebox/jailer"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// hungAgent can be prepared, and then runs a command that never ends.
type hungAgent struct {
	guestv1.UnimplementedGuestServiceServer
	v1.UnimplementedProcessServiceServer
}

func (hungAgent) Prepare(context.Context, *guestv1.PrepareRequest) (*guestv1.PrepareResponse, error) {
	return &guestv1.PrepareResponse{ProtocolVersion: 2}, nil
}

func (hungAgent) AttachProcess(_ *v1.AttachProcessRequest, out grpc.ServerStreamingServer[v1.AttachProcessResponse]) error {
	<-out.Context().Done()
	return out.Context().Err()
}

// silentVMM has a guest that has yet to print anything.
type silentVMM struct{ jailer.VM }

func (silentVMM) Console() []byte { return nil }

func TestASlowBootNamesItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := &Host{cfg: Config{BootTimeout: time.Minute, Steps: step.Runner{Logger: hclog.NewNullLogger()}}}
		v := &VM{host: h, ctx: t.Context(), vmm: silentVMM{}, client: guest.Connect(bufconn.Listen(1).DialContext, false)}
		defer v.client.Close()
		err := v.Prepare(t.Context(), &guestv1.PrepareRequest{})
		if !errors.Is(err, errNoAnswer) || !strings.Contains(err.Error(), "raise boot_timeout") || strings.Contains(err.Error(), "--kernel") {
			t.Errorf("got %v", err)
		}
	})
}

// Clone rebuilds a template after errNoAnswer, and so must not get that for a VM that is no longer wanted.
func TestACancelledWarmUpBlamesNoTemplate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener, server := bufconn.Listen(64<<10), grpc.NewServer()
		guestv1.RegisterGuestServiceServer(server, hungAgent{})
		v1.RegisterProcessServiceServer(server, hungAgent{})
		go server.Serve(listener) //nolint:errcheck // it ends at Stop
		defer server.Stop()
		h := &Host{cfg: Config{BootTimeout: time.Minute, Steps: step.Runner{Logger: hclog.NewNullLogger()}}}
		v := &VM{host: h, ctx: t.Context(), client: guest.Connect(listener.DialContext, false)}
		defer v.client.Close()

		outcomes := make(chan error, 1)
		h.pool = newPool(1, func() bool { return false }, func(ctx context.Context, _ Shape) (*VM, error) {
			err := v.warm(ctx, &guestv1.PrepareRequest{}, []string{"true"})
			outcomes <- err
			return v, err
		}, func(*VM) { t.Error("a VM that was not warmed reached the pool") }, hclog.NewNullLogger())
		defer h.Close()

		h.KeepWarm(Shape{}, false)
		time.Sleep(time.Second)
		if h.Unpool(func(Shape) bool { return true }); len(outcomes) == 0 {
			t.Fatal("Unpool returned while its VM was being warmed")
		}
		if err := <-outcomes; !errors.Is(err, context.Canceled) || errors.Is(err, errNoAnswer) {
			t.Errorf("a cancelled warm-up gave %v", err)
		}
		h.KeepWarm(Shape{}, false)
		if err := <-outcomes; !errors.Is(err, errNoAnswer) {
			t.Errorf("a command that outlasts the boot timeout gave %v", err)
		}
	})
}
