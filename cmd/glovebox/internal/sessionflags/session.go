// Package sessionflags has the flags that describe a session, a policy and a task.
package sessionflags

import (
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/cmd/glovebox/internal/input"
	v1 "glovebox/proto/glovebox/v1"
)

const defaultApprovalTimeout = 5 * time.Minute

// Session describe a new session.
type Session struct {
	Timeout input.Duration
	Service Service

	policy          Policy
	image, user     string
	env             []string
	writableRoot    bool
	vcpus           uint32
	memory, disk    input.Size
	approvalTimeout input.Duration

	cmd *cobra.Command
}

// Register adds the flags. A zero timeout leaves the default to the server.
func (f *Session) Register(cmd *cobra.Command, timeout time.Duration) {
	f.RegisterMachine(cmd, timeout)
	f.Service.Register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.image, "image", "", "the guest's root image (default \"base\")")
	flags.StringVarP(&f.user, "user", "u", "", "the guest's user: a name, a uid or uid:gid")
	flags.StringArrayVarP(&f.env, "env", "e", nil, "set a variable in the guest, as `K=V`; can be repeated")
	flags.BoolVar(&f.writableRoot, "writable-root", false, "let the guest write to /, on its own disk")
}

// RegisterMachine adds only the flags for the VM's size, time and network.
func (f *Session) RegisterMachine(cmd *cobra.Command, timeout time.Duration) {
	f.cmd, f.Timeout = cmd, input.Duration(timeout)
	flags := cmd.Flags()
	flags.Uint32Var(&f.vcpus, "vcpus", 0, "virtual CPUs")
	flags.Var(&f.memory, "memory", "memory, such as 512M or 2GiB")
	flags.Var(&f.disk, "disk", "size of the private disk, such as 10G")
	flags.Var(&f.Timeout, "timeout", "time limit, such as 90s or 2h")
	flags.Var(&f.approvalTimeout, "approval-timeout", "how long an \"ask\" rule waits for a person; 0 denies at once")
	f.policy.Register(cmd)
}

// Spec checks the flags. The session's lifetime is --timeout.
func (f *Session) Spec() (*v1.SessionSpec, error) {
	env, err := input.Pairs("--env", f.env)
	if err != nil {
		return nil, err
	}
	document, err := f.policy.Document()
	if err != nil {
		return nil, err
	}
	return &v1.SessionSpec{
		Image: f.image, User: f.user, Env: env, WritableRoot: f.writableRoot, Policy: document,
		Vcpus: f.vcpus, MemoryBytes: uint64(f.memory), DiskBytes: uint64(f.disk),
		Lifetime: f.Timeout.Proto(),
		// Unset would take the server's default, and zero must mean that no one is there.
		ApprovalTimeout: durationpb.New(time.Duration(f.approvalTimeout)),
	}, nil
}

// SomeoneCanAnswer lets "ask" rules wait, unless --approval-timeout says otherwise.
func (f *Session) SomeoneCanAnswer() {
	if !f.cmd.Flags().Changed("approval-timeout") {
		f.approvalTimeout = input.Duration(defaultApprovalTimeout)
	}
}
