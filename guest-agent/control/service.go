// Package control serves the calls that concern the guest as a whole.
package control

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"glovebox/guest-agent/account"
	"glovebox/guest-agent/internal/fault"
	"glovebox/guest-agent/internal/tarstream"
	"glovebox/guest-agent/machine"
	"glovebox/guest-agent/probe"
	"glovebox/guest-agent/process"
	guestv1 "glovebox/proto/glovebox/guest/v1"
)

// protocolVersion rises with each addition to the guest protocol.
const protocolVersion = 3

const (
	minEntropy  = 16
	maxHostname = 64
)

// Service implements glovebox.guest.v1.GuestService.
type Service struct {
	guestv1.UnimplementedGuestServiceServer
	machine   *machine.Machine
	session   *account.Session
	processes *process.Service
	random    int

	// mu serializes Prepare, and guards caPEM.
	mu    sync.Mutex
	caPEM []byte
}

// New returns a service whose Prepare sets session's defaults.
func New(m *machine.Machine, session *account.Session, processes *process.Service) (*Service, error) {
	random, err := unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open /dev/urandom: %w", err)
	}
	return &Service{machine: m, session: session, processes: processes, random: random}, nil
}

// Ping implements the service.
func (*Service) Ping(context.Context, *guestv1.PingRequest) (*guestv1.PingResponse, error) {
	return &guestv1.PingResponse{ProtocolVersion: protocolVersion}, nil
}

// Prepare implements the service. It is on the start path of every session.
func (s *Service) Prepare(_ context.Context, req *guestv1.PrepareRequest) (*guestv1.PrepareResponse, error) {
	if err := validate(req); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.reseed(req.GetEntropy()); err != nil {
		return nil, fault.From(fmt.Errorf("reseed the kernel: %w", err))
	}
	now := unix.Timespec{Sec: req.GetTime().GetSeconds(), Nsec: int64(req.GetTime().GetNanos())}
	if err := unix.ClockSettime(unix.CLOCK_REALTIME, &now); err != nil {
		return nil, fault.From(fmt.Errorf("set the clock: %w", err))
	}
	if err := s.machine.SetIdentity(req.GetHostname(), req.GetCaPem()); err != nil {
		return nil, fault.From(err)
	}
	s.caPEM = req.GetCaPem()
	if err := s.setDefaults(req); err != nil {
		return nil, err
	}
	// A template's clone has no connections.
	if s.processes.Used() {
		probe.Start()
	}
	return &guestv1.PrepareResponse{ProtocolVersion: protocolVersion}, nil
}

func (s *Service) setDefaults(req *guestv1.PrepareRequest) error {
	u, err := s.session.Lookup(req.GetUser())
	if err != nil {
		return err
	}
	d := account.Defaults{User: req.GetUser(), Dir: cmp.Or(req.GetCwd(), machine.Workspace), Env: machine.TrustEnv()}
	maps.Copy(d.Env, req.GetEnv())
	// A full disk must not keep a session from starting, and so from being cleaned up.
	if d.Home, err = s.machine.Settle(u); err != nil {
		log.Print(err)
	}
	if !filepath.IsAbs(d.Dir) {
		d.Dir = filepath.Join(machine.Workspace, d.Dir)
	}
	// An image's WORKDIR need not exist. Where it cannot be made, each command says so.
	if d.Dir != machine.Workspace && unix.Access(d.Dir, unix.F_OK) != nil && os.MkdirAll(d.Dir, 0o755) == nil {
		_ = os.Chown(d.Dir, int(u.UID), int(u.GID))
	}
	s.machine.SetTrust(machine.Trust{CAPEM: req.GetCaPem(), Home: d.Home, JavaHome: d.Env["JAVA_HOME"], ContainerEnv: req.GetContainerEnv()})
	s.session.Set(d)
	return nil
}

func validate(req *guestv1.PrepareRequest) error {
	if len(req.GetEntropy()) < minEntropy {
		return fault.Invalid("Prepare needs at least %d bytes of entropy", minEntropy)
	}
	if !req.GetTime().IsValid() {
		return fault.Invalid("Prepare needs the time")
	}
	for i, c := range req.GetHostname() {
		if i == maxHostname || c <= ' ' || c > '~' || c == '#' {
			return fault.Invalid("a hostname is at most %d ASCII characters, without spaces", maxHostname)
		}
	}
	return cmp.Or(process.ValidateEnv(req.GetEnv()), process.ValidateEnv(req.GetContainerEnv()))
}

// reseed makes the kernel's next random bytes depend on entropy. Clones of one
// snapshot would otherwise agree until its next scheduled reseed.
func (s *Service) reseed(entropy []byte) error {
	// struct rand_pool_info: bits to credit, size, bytes.
	info := binary.NativeEndian.AppendUint32(nil, uint32(8*len(entropy)))
	info = binary.NativeEndian.AppendUint32(info, uint32(len(entropy)))
	info = append(info, entropy...)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(s.random), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&info[0]))); errno != 0 {
		return errno
	}
	return unix.IoctlSetInt(s.random, unix.RNDRESEEDCRNG, 0)
}

// Sync implements the service.
func (s *Service) Sync(context.Context, *guestv1.SyncRequest) (*guestv1.SyncResponse, error) {
	return &guestv1.SyncResponse{}, fault.From(s.machine.Sync())
}

// ExportRoot implements the service.
func (s *Service) ExportRoot(_ *guestv1.ExportRootRequest, stream guestv1.GuestService_ExportRootServer) error {
	s.mu.Lock()
	caPEM := s.caPEM
	s.mu.Unlock()
	return fault.From(tarstream.Send(
		func(data []byte) error { return stream.Send(&guestv1.ExportRootResponse{Data: data}) },
		func(w io.Writer) error { return s.machine.ExportRoot(stream.Context(), w, caPEM) },
	))
}
