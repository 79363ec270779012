package hostcmd

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/exit"
	"glovebox/cmd/glovebox/internal/interrupt"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/daemon/storage"
	"glovebox/images"
	"glovebox/internal/client"
	"glovebox/internal/termsafe"
	"glovebox/internal/text"
	"glovebox/internal/units"
	"glovebox/jailer"
	"glovebox/jailer/confine"
	"glovebox/jailer/firecracker"
	v1 "glovebox/proto/glovebox/v1"
)

// Results of a check. Only a failure keeps sessions from running.
const (
	checkOK   = "ok"
	checkWarn = "warn"
	checkFail = "fail"
)

type checkResult struct {
	Check  string `json:"check"`
	Status string `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

type doctor struct {
	*app.App
	results []checkResult
}

// Doctor makes `glovebox doctor`.
func Doctor(a *app.App) *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check this host, boot a VM, and give the fix for each finding",
		Long: `Check this host, and prove it by running a command in a real guest. The exit
status is 1 if sessions cannot run. Warnings are advice for production.
With --server, only that daemon's guest is tried.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			d, in := &doctor{App: a}, interrupt.Catch(cmd.Context())
			if a.Server == "" {
				d.host(in.Context)
			}
			if d.failed() {
				d.add("boot", checkFail, "no guest was started", "clear the failures above, and run this again")
			} else {
				cmd.SetContext(in.Context)
				d.boot(cmd)
			}
			if in.Context.Err() != nil {
				return in.Or(nil)
			}
			if a.JSON {
				if err := output.JSON(os.Stdout, map[string]any{"ok": !d.failed(), "checks": d.results}); err != nil {
					return err
				}
			}
			if d.failed() {
				return exit.Code(1)
			}
			return nil
		},
	}
}

func (d *doctor) add(check, status, detail, fix string) {
	d.results = append(d.results, checkResult{check, status, detail, fix})
	if d.JSON {
		return
	}
	const indent = "                   "
	fmt.Printf("%-5s %-12s %s\n", status, check, strings.ReplaceAll(termsafe.Text(detail), "\n", "\n"+indent))
	if fix != "" {
		fmt.Printf("%sfix: %s\n", indent, termsafe.Line(fix))
	}
}

// addError takes the fix from the end of an error of the form "problem: fix".
func (d *doctor) addError(check, status string, err error) {
	message := client.Message(err)
	if at := strings.LastIndex(message, ": "); at >= 0 {
		d.add(check, status, message[:at], message[at+2:])
	} else {
		d.add(check, status, message, "")
	}
}

func (d *doctor) failed() bool {
	return slices.ContainsFunc(d.results, func(r checkResult) bool { return r.Status == checkFail })
}

func (d *doctor) host(ctx context.Context) {
	if os.Geteuid() != 0 {
		d.add("root", checkFail, "making jails needs root", "run `sudo glovebox doctor`")
		return
	}
	// First, since the jails may lie in it.
	d.storage(ctx)
	settings := d.Settings()
	findings := jailer.Findings(jailer.Host{JailDir: storage.JailsDir(d.StateDir), CgroupParent: settings.CgroupParent})
	for _, f := range findings {
		status := checkWarn
		if f.Fatal {
			status = checkFail
		}
		d.add(f.Check, status, f.Problem, f.Fix)
	}
	if !d.failed() {
		d.add("jails", checkOK, "the kernel, the cgroups and "+d.StateDir+" can hold jails", "")
	}
	if _, err := os.Stat("/dev/net/tun"); err != nil {
		d.add("tun", checkFail, "/dev/net/tun is missing", "run `sudo modprobe tun`; in a container, pass the device in")
	}
	if _, err := exec.LookPath("git"); err != nil {
		d.add("git", checkWarn, "git is missing, which --patch and a --workspace in a repository need", "run `sudo apt-get install git`")
	}
	d.program("gateway")
	if len(settings.Listeners()) > 0 {
		d.program("front")
	}
	store, err := images.Open(d.AssetsDir)
	if err != nil {
		d.add("assets", checkFail, err.Error(), "name a directory that root can write with --assets-dir")
		return
	}
	d.assets(store, string(settings.Kernel))
	d.vmms(store)
}

// program checks one that the engine starts.
func (d *doctor) program(name string) {
	program, err := confine.OpenBeside("glovebox-" + name)
	if err != nil {
		d.addError(name, checkFail, err)
		return
	}
	defer program.Close()
	d.add(name, checkOK, program.Name(), "")
}

func (d *doctor) assets(store *images.Store, ownKernel string) {
	const fix = "run `sudo glovebox setup`"
	if kernel, err := store.Kernel(); ownKernel != "" {
		d.add("guest-kernel", checkOK, ownKernel, "")
	} else if err != nil {
		d.add("guest-kernel", checkFail, "there is no usable guest kernel in "+d.AssetsDir, fix)
	} else {
		d.add("guest-kernel", checkOK, "Linux "+kernel.Release, "")
	}
	if base, err := store.Resolve(images.Shared, images.Base); err != nil {
		d.add("image", checkFail, "there is no usable base image in "+d.AssetsDir, fix)
	} else {
		d.add("image", checkOK, fmt.Sprintf("base, %s", units.Bytes(base.Size)), "")
	}
}

func (d *doctor) vmms(store *images.Store) {
	needQEMU := d.VMM == "qemu"
	if !needQEMU {
		lacking := checkWarn
		if d.VMM == "firecracker" {
			lacking = checkFail
		}
		kvmErr := firecracker.CheckKVM()
		if kvmErr != nil {
			d.addError("kvm", lacking, kvmErr)
		}
		path, _, verified, err := store.Firecracker()
		switch {
		case err != nil:
			d.addError("firecracker", lacking, err)
		case !verified:
			d.add("firecracker", checkWarn, path+" is not the verified release", "take it off PATH, and run `sudo glovebox setup` to get the pinned one")
		default:
			d.add("firecracker", checkOK, path+" is the verified release", "")
		}
		needQEMU = d.VMM == "auto" && (kvmErr != nil || err != nil)
	}
	if _, err := exec.LookPath("qemu-system-x86_64"); needQEMU && err != nil {
		d.add("qemu", checkFail, "QEMU is not installed", "run `sudo apt-get install qemu-system-x86`")
	}
}

func (d *doctor) boot(cmd *cobra.Command) {
	start := time.Now()
	vmm, release, err := d.tryGuest(cmd)
	took := time.Since(start).Round(10 * time.Millisecond)
	switch {
	case cmd.Context().Err() != nil:
	case err != nil && vmm == "firecracker":
		d.add("boot", checkFail, client.Message(err), "KVM may not work here, as in some nested VMs: use a host where it does, or try things out with --vmm qemu")
	case err != nil:
		d.add("boot", checkFail, client.Message(err), "do as the message says; `sudo glovebox setup --refresh` rebuilds the kernel and the image")
	case vmm == "firecracker":
		d.add("boot", checkOK, fmt.Sprintf("KVM works: Linux %s ran a command under Firecracker in %v", release, took), "")
	default:
		d.add("boot", checkOK, fmt.Sprintf("Linux %s ran a command under QEMU in %v", release, took), "")
		d.add("isolation", checkWarn, "emulated QEMU is slow, and is not promised as a security boundary", "for untrusted work, use Firecracker on a host with KVM")
	}
}

func (d *doctor) tryGuest(cmd *cobra.Command) (vmm, release string, err error) {
	ctx := cmd.Context()
	api, done, err := d.Engine(cmd)
	if err != nil {
		return "", "", err
	}
	defer func() { err = cmp.Or(err, done()) }()
	created, err := api.Sessions.CreateSession(ctx, &v1.CreateSessionRequest{NoWait: true, Spec: &v1.SessionSpec{Policy: "version: 1\n"}})
	if err != nil {
		return "", "", err
	}
	s := api.Session(created.Session.Id)
	defer func() { err = cmp.Or(err, s.Kill()) }()
	command := s.Command(&v1.ProcessSpec{Argv: []string{"uname", "-r"}, Timeout: durationpb.New(time.Minute)})
	command.Stdout = output.WriterFunc(func(p []byte) (int, error) {
		release = text.Clip(release+string(p), 100)
		return len(p), nil
	})
	ended, err := command.Run(ctx)
	if err == nil && ended.Code != 0 {
		err = fmt.Errorf("`uname -r` exited with %d in the guest", ended.Code)
	}
	return created.Session.Vmm, strings.TrimSpace(release), err
}
