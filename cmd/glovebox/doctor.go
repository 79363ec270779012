package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/images"
	"glovebox/internal/client"
	"glovebox/internal/termsafe"
	"glovebox/jailer"
	"glovebox/jailer/firecracker"
	v1 "glovebox/proto/glovebox/v1"
)

func init() { commands = append(commands, newDoctorCommand) }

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

type checkup struct {
	*app
	results []checkResult
}

func newDoctorCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check this host, boot a VM, and give the fix for each finding",
		Long: `Check this host, and prove it by running a command in a real guest. The exit
status is 1 if sessions cannot run. Warnings are advice for production.
With --server, only that daemon's guest is tried.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, in := &checkup{app: a}, catchInterrupts(cmd.Context())
			if a.server == "" {
				c.host()
			}
			if c.failed() {
				c.add("boot", checkFail, "no guest was started", "clear the failures above, and run this again")
			} else {
				c.boot(in.ctx)
			}
			if in.ctx.Err() != nil {
				return in.or(nil)
			}
			if a.json {
				if err := printJSONLine(os.Stdout, map[string]any{"ok": !c.failed(), "checks": c.results}); err != nil {
					return err
				}
			}
			if c.failed() {
				return exitCode(1)
			}
			return nil
		},
	}
}

func (c *checkup) add(check, status, detail, fix string) {
	c.results = append(c.results, checkResult{check, status, detail, fix})
	if c.json {
		return
	}
	const indent = "                   "
	fmt.Printf("%-5s %-12s %s\n", status, check, strings.ReplaceAll(termsafe.Text(detail), "\n", "\n"+indent))
	if fix != "" {
		fmt.Printf("%sfix: %s\n", indent, termsafe.Line(fix))
	}
}

// addError takes the fix from the end of an error of the form "problem: fix".
func (c *checkup) addError(check, status string, err error) {
	text := message(err)
	if at := strings.LastIndex(text, ": "); at >= 0 {
		c.add(check, status, text[:at], text[at+2:])
	} else {
		c.add(check, status, text, "")
	}
}

func (c *checkup) failed() bool {
	return slices.ContainsFunc(c.results, func(r checkResult) bool { return r.Status == checkFail })
}

func (c *checkup) host() {
	if os.Geteuid() != 0 {
		c.add("root", checkFail, "making jails needs root", "run `sudo glovebox doctor`")
		return
	}
	settings := c.settings()
	findings := jailer.Findings(jailer.Host{JailDir: filepath.Join(c.stateDir, "jails"), CgroupParent: settings.CgroupParent})
	for _, f := range findings {
		status := checkWarn
		if f.Fatal {
			status = checkFail
		}
		c.add(f.Check, status, f.Problem, f.Fix)
	}
	if !c.failed() {
		c.add("jails", checkOK, "the kernel, the cgroups and "+c.stateDir+" can hold jails", "")
	}
	if _, err := os.Stat("/dev/net/tun"); err != nil {
		c.add("tun", checkFail, "/dev/net/tun is missing", "run `sudo modprobe tun`; in a container, pass the device in")
	}
	if _, err := exec.LookPath("git"); err != nil {
		c.add("git", checkWarn, "git is missing, which --patch and a --workspace in a repository need", "run `sudo apt-get install git`")
	}
	store, err := images.Open(c.assetsDir)
	if err != nil {
		c.add("assets", checkFail, err.Error(), "name a folder that root can write with --assets-dir")
		return
	}
	c.assets(store, string(settings.Kernel))
	c.vmms(store)
}

func (c *checkup) assets(store *images.Store, ownKernel string) {
	const fix = "run `sudo glovebox setup`"
	if kernel, err := store.Kernel(); ownKernel != "" {
		c.add("guest-kernel", checkOK, ownKernel, "")
	} else if err != nil {
		c.add("guest-kernel", checkFail, "there is no usable guest kernel in "+c.assetsDir, fix)
	} else {
		c.add("guest-kernel", checkOK, "Linux "+kernel.Release, "")
	}
	if base, err := store.Resolve(images.Shared, images.Base); err != nil {
		c.add("image", checkFail, "there is no usable base image in "+c.assetsDir, fix)
	} else {
		c.add("image", checkOK, fmt.Sprintf("base, %s", humanize.IBytes(uint64(base.Size))), "")
	}
}

func (c *checkup) vmms(store *images.Store) {
	needQEMU := c.vmm == "qemu"
	if !needQEMU {
		lacking := checkWarn
		if c.vmm == "firecracker" {
			lacking = checkFail
		}
		kvmErr := firecracker.CheckKVM()
		if kvmErr != nil {
			c.addError("kvm", lacking, kvmErr)
		}
		path, _, verified, err := store.Firecracker()
		switch {
		case err != nil:
			c.addError("firecracker", lacking, err)
		case !verified:
			c.add("firecracker", checkWarn, path+" is not the verified release", "take it off PATH, and run `sudo glovebox setup` to get the pinned one")
		default:
			c.add("firecracker", checkOK, path+" is the verified release", "")
		}
		needQEMU = c.vmm == "auto" && (kvmErr != nil || err != nil)
	}
	if _, err := exec.LookPath("qemu-system-x86_64"); needQEMU && err != nil {
		c.add("qemu", checkFail, "QEMU is not installed", "run `sudo apt-get install qemu-system-x86`")
	}
}

func (c *checkup) boot(ctx context.Context) {
	start := time.Now()
	vmm, release, err := c.tryGuest(ctx)
	took := time.Since(start).Round(10 * time.Millisecond)
	switch {
	case ctx.Err() != nil:
	case err != nil && vmm == "firecracker":
		c.add("boot", checkFail, message(err), "KVM may not work here, as in some nested VMs: use a host where it does, or try things out with --vmm qemu")
	case err != nil:
		c.add("boot", checkFail, message(err), "do as the message says; `sudo glovebox setup --refresh` rebuilds the kernel and the image")
	case vmm == "firecracker":
		c.add("boot", checkOK, fmt.Sprintf("KVM works: Linux %s ran a command under Firecracker in %v", release, took), "")
	default:
		c.add("boot", checkOK, fmt.Sprintf("Linux %s ran a command under QEMU in %v", release, took), "")
		c.add("isolation", checkWarn, "emulated QEMU is slow, and is not promised as a security boundary", "for untrusted work, use Firecracker on a host with KVM")
	}
}

func (c *checkup) tryGuest(ctx context.Context) (vmm, release string, err error) {
	conn, done, err := c.engine(ctx)
	if err != nil {
		return "", "", err
	}
	defer func() { err = cmp.Or(err, done()) }()
	api := client.New(conn)
	created, err := api.Sessions.CreateSession(ctx, &v1.CreateSessionRequest{NoWait: true, Spec: &v1.SessionSpec{Policy: "version: 1\n"}})
	if err != nil {
		return "", "", err
	}
	s := api.Session(created.Session.Id)
	defer func() { err = cmp.Or(err, killSession(s)) }()
	command := s.Command(&v1.ProcessSpec{Argv: []string{"uname", "-r"}, Timeout: durationpb.New(time.Minute)})
	command.Stdout = writerFunc(func(p []byte) (int, error) {
		release = clip(release+string(p), 100)
		return len(p), nil
	})
	exit, err := command.Run(ctx)
	if err == nil && exit.Code != 0 {
		err = fmt.Errorf("`uname -r` exited with %d in the guest", exit.Code)
	}
	return created.Session.Vmm, strings.TrimSpace(release), err
}
