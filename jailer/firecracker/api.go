package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"

	"github.com/firecracker-microvm/firecracker-go-sdk/client"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	ops "github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	"github.com/go-openapi/runtime"
	openapi "github.com/go-openapi/runtime/client"
	"github.com/go-openapi/strfmt"

	"glovebox/jailer/internal/jail"
	"glovebox/jailer/snapshot"
)

const maxAPIReply = 64 << 10

var kernelArgs = []string{
	"console=ttyS0", "quiet", "reboot=k", "panic=-1", "glovebox.channel=vsock",
	"i8042.noaux", "i8042.nomux", "i8042.nopnp", "i8042.dumbkbd", "swiotlb=noforce",
}

// api is a conversation with one Firecracker.
type api struct {
	ops       ops.ClientIface
	runtime   *openapi.Runtime
	transport *http.Transport
	// cancel stops a dial, which net/http lets outlive its request.
	cancel func()
}

func newAPI(dial func(context.Context) (net.Conn, error)) *api {
	ctx, cancel := context.WithCancel(context.Background())
	a := &api{cancel: cancel, transport: &http.Transport{
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return dial(ctx) },
		MaxResponseHeaderBytes: maxAPIReply,
		DisableCompression:     true,
	}}
	a.runtime = openapi.NewWithClient(client.DefaultHost, client.DefaultBasePath, client.DefaultSchemes, &http.Client{
		Transport:     a,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	})
	a.runtime.Debug = false // its default comes from the DEBUG variable
	a.ops = client.New(a.runtime, nil).Operations
	return a
}

// RoundTrip bounds each reply.
func (a *api) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := a.transport.RoundTrip(request)
	if err != nil {
		return nil, jail.LinkError{Err: err}
	}
	reply.Body = struct {
		io.Reader
		io.Closer
	}{io.LimitReader(reply.Body, maxAPIReply), reply.Body}
	return reply, nil
}

func (a *api) close() {
	a.cancel()
	a.transport.CloseIdleConnections()
}

// put sends a body with fields that the SDK's models lack.
func (a *api) put(ctx context.Context, path string, body any, reply runtime.ClientResponseReader) error {
	return outcome(a.runtime.Submit(&runtime.ClientOperation{
		Context: ctx, Method: http.MethodPut, PathPattern: path, Reader: reply,
		Params: runtime.ClientRequestWriterFunc(func(r runtime.ClientRequest, _ strfmt.Registry) error {
			return errors.Join(r.SetTimeout(0), r.SetBodyParam(body))
		}),
	}))
}

// outcome drops a reply, and turns a refusal into Firecracker's own words.
func outcome(_ any, err error) error {
	var refusal interface{ GetPayload() *models.Error }
	switch {
	case err == nil, errors.As(err, new(jail.LinkError)):
		return err
	case !errors.As(err, &refusal) || refusal.GetPayload() == nil:
		return errors.New("firecracker: " + jail.Quote(err.Error()))
	case strings.Contains(refusal.GetPayload().FaultMessage, "No space left on device"):
		return fmt.Errorf("firecracker: %w", syscall.ENOSPC)
	}
	return errors.New("firecracker: " + jail.Quote(refusal.GetPayload().FaultMessage))
}

// rateLimiter takes a bucket of size zero as no limit.
func rateLimiter(spec jail.Spec) *models.RateLimiter {
	perSecond := func(n int64) *models.TokenBucket { return &models.TokenBucket{Size: &n, RefillTime: new(int64(1000))} }
	return &models.RateLimiter{Bandwidth: perSecond(spec.DiskBytesPerSecond), Ops: perSecond(spec.DiskOpsPerSecond)}
}

func (a *api) boot(ctx context.Context, spec jail.Spec, trackWrites bool) error {
	drive := func(id, path string, readOnly bool, cache string) error {
		return outcome(a.ops.PutGuestDriveByID(ops.NewPutGuestDriveByIDParamsWithContext(ctx).WithDriveID(id).WithBody(&models.Drive{
			DriveID: &id, PathOnHost: &path, IsReadOnly: &readOnly, IsRootDevice: new(false), CacheType: &cache, RateLimiter: rateLimiter(spec),
		})))
	}
	for _, step := range []func() error{
		func() error {
			return outcome(a.ops.PutMachineConfiguration(ops.NewPutMachineConfigurationParamsWithContext(ctx).WithBody(&models.MachineConfiguration{
				VcpuCount: new(int64(spec.VCPUs)), MemSizeMib: new(spec.MemoryBytes >> 20), TrackDirtyPages: &trackWrites,
			})))
		},
		func() error {
			return outcome(a.ops.PutGuestBootSource(ops.NewPutGuestBootSourceParamsWithContext(ctx).WithBody(&models.BootSource{
				KernelImagePath: new(jail.KernelName), InitrdPath: jail.InitramfsName,
				BootArgs: strings.Join(kernelArgs, " ") + " " + strings.Join(spec.KernelArgs, " "),
			})))
		},
		// The guest names its drives in this order.
		func() error { return drive("root", jail.RootName, true, models.DriveCacheTypeUnsafe) },
		func() error { return drive("disk", jail.DiskName, false, models.DriveCacheTypeWriteback) },
		func() error {
			if spec.Modules == "" {
				return nil
			}
			return drive("modules", jail.ModulesName, true, models.DriveCacheTypeUnsafe)
		},
		func() error {
			return outcome(a.ops.PutGuestNetworkInterfaceByID(ops.NewPutGuestNetworkInterfaceByIDParamsWithContext(ctx).WithIfaceID("eth0").WithBody(&models.NetworkInterface{
				IfaceID: new("eth0"), HostDevName: new(jail.TapName), GuestMac: jail.GuestMAC,
			})))
		},
		func() error {
			return outcome(a.ops.PutGuestVsock(ops.NewPutGuestVsockParamsWithContext(ctx).WithBody(&models.Vsock{GuestCid: new(int64(3)), UdsPath: new(vsockSocket)})))
		},
		// It never inflates, and is there for the guest to report the pages that it frees.
		func() error {
			return a.put(ctx, "/balloon", map[string]any{"amount_mib": 0, "deflate_on_oom": false, "free_page_reporting": true}, new(ops.PutBalloonReader))
		},
		func() error {
			return outcome(a.ops.CreateSyncAction(ops.NewCreateSyncActionParamsWithContext(ctx).WithInfo(&models.InstanceActionInfo{
				ActionType: new(models.InstanceActionInfoActionTypeInstanceStart),
			})))
		},
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (a *api) load(ctx context.Context, spec jail.Spec, from *snapshot.Snapshot, trackWrites bool) error {
	err := a.put(ctx, "/snapshot/load", struct {
		models.SnapshotLoadParams
		TrackDirtyPages bool `json:"track_dirty_pages"`
	}{models.SnapshotLoadParams{
		SnapshotPath: new(snapshot.StateName), ResumeVM: !spec.Paused,
		MemBackend: &models.MemoryBackend{BackendType: new(models.MemoryBackendBackendTypeFile), BackendPath: new(snapshot.MemoryName)},
	}, trackWrites}, new(ops.LoadSnapshotReader))
	if err != nil {
		// Any other failure, such as of KVM, the TAP or a drive, may be the host's.
		if text := err.Error(); strings.Contains(text, "Invalid snapshot state") || strings.Contains(text, "Failed to load snapshot state from file") {
			return from.Bad("%v", err)
		}
		return err
	}
	if spec.DiskBytesPerSecond == from.DiskBytesPerSecond && spec.DiskOpsPerSecond == from.DiskOpsPerSecond {
		return nil
	}
	drives := []string{"root", "disk"}
	if spec.Modules != "" {
		drives = append(drives, "modules")
	}
	for _, id := range drives {
		if err := outcome(a.ops.PatchGuestDriveByID(ops.NewPatchGuestDriveByIDParamsWithContext(ctx).WithDriveID(id).WithBody(&models.PartialDrive{
			DriveID: &id, RateLimiter: rateLimiter(spec),
		}))); err != nil {
			return err
		}
	}
	return nil
}

func (a *api) setState(ctx context.Context, state string) error {
	return outcome(a.ops.PatchVM(ops.NewPatchVMParamsWithContext(ctx).WithBody(&models.VM{State: &state})))
}

func (a *api) paused(ctx context.Context) (bool, error) {
	reply, err := a.ops.DescribeInstance(ops.NewDescribeInstanceParamsWithContext(ctx))
	if err != nil {
		return false, outcome(nil, err)
	}
	return reply.Payload != nil && reply.Payload.State != nil && *reply.Payload.State == models.InstanceInfoStatePaused, nil
}

func (a *api) tracksWrites(ctx context.Context) (bool, error) {
	reply, err := a.ops.GetMachineConfiguration(ops.NewGetMachineConfigurationParamsWithContext(ctx))
	if err != nil {
		return false, outcome(nil, err)
	}
	return reply.Payload != nil && reply.Payload.TrackDirtyPages != nil && *reply.Payload.TrackDirtyPages, nil
}

func (a *api) save(ctx context.Context, diff bool) error {
	kind := models.SnapshotCreateParamsSnapshotTypeFull
	if diff {
		kind = models.SnapshotCreateParamsSnapshotTypeDiff
	}
	return outcome(a.ops.CreateSnapshot(ops.NewCreateSnapshotParamsWithContext(ctx).WithBody(&models.SnapshotCreateParams{
		SnapshotType: kind, SnapshotPath: new(newStateName), MemFilePath: new(newMemoryName),
	})))
}
