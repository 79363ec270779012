package server

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	oci "github.com/google/go-containerregistry/pkg/v1"

	"glovebox/internal/imagetest"
	"glovebox/test/harness"
	"glovebox/test/lab/job"
)

const (
	vmsCgroup = "/glovebox.slice/glovebox-vms.service/glovebox/"
	// rebooted is a file that the first boot leaves for the second.
	rebooted = "rebooted"
	// stateDir is named only in the environment file, and lies on a mount that only the units ask for.
	stateDir = "/var/lib/glovebox/state/elsewhere"
)

// TestServer runs at each of two boots.
func TestServer(t *testing.T) {
	needServer(t)
	t.Setenv("GLOVEBOX_STATE_DIR", stateDir)
	model := serveModel(t)
	if !exists(rebooted) {
		step(t, "install", install)
		step(t, "agents start", func(t *testing.T) {
			for _, provider := range models {
				startAgent(t, provider)
			}
		})
		t.Run("the units", checkUnits)
		t.Run("the hardened daemon imports an image and reaches a server", otherWork)
		step(t, "restart", restart)
		t.Run("the guest's clock", checkClock)
		step(t, "reboot", reboot)
		return
	}
	step(t, "the shutdown waited for no VM", checkShutdown)
	for _, provider := range models {
		t.Run(provider+" finishes", func(t *testing.T) { finishAgent(t, model, provider) })
	}
	step(t, "stopping the drain unit alone holds nothing", stopDrainUnit)
	step(t, "the socket's group needs no sudo", useAsMember)
	step(t, "run without the daemon", runAlone)
	step(t, "remove", remove)
	if exists(job.PreviousPackage) {
		step(t, "upgrade", upgrade)
	}
}

func install(t *testing.T) {
	installPackage(t)
	check(t, os.WriteFile("/etc/glovebox/environment", []byte(modelEnvironment+"GLOVEBOX_STATE_DIR="+stateDir+"\n"), 0o600))
	// The storage is left for the daemon to mount.
	sh(t, `echo 'api: {listen: 127.0.0.1:7070}' >> /etc/glovebox/config.yaml
		mkdir -p /srv/state /var/lib/glovebox/state
		echo '/srv/state /var/lib/glovebox/state none bind,noauto' >> /etc/fstab
		systemctl daemon-reload
		glovebox setup --storage 3G --state-dir /srv/state/elsewhere
		umount /srv/state/elsewhere/storage
		systemctl enable --now glovebox
		test -S /srv/state/elsewhere/glovebox.sock`)
	sh(t, makeProject)
}

func vmms() map[string]string { return cgroupsOf("firecracker") }

// cgroupsOf maps the pid of each process that runs the program name to its cgroup.
func cgroupsOf(name string) map[string]string {
	found := map[string]string{}
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if program, _ := os.Readlink(dir + "/exe"); filepath.Base(program) == name {
			cgroup, _ := os.ReadFile(dir + "/cgroup")
			found[filepath.Base(dir)] = strings.TrimSpace(strings.TrimPrefix(string(cgroup), "0::"))
		}
	}
	return found
}

func checkUnits(t *testing.T) {
	running := vmms()
	if len(running) != len(models) {
		t.Errorf("the VMMs are %v", running)
	}
	sh(t, "systemctl daemon-reload")
	for _, cgroup := range running {
		wantText(t, cgroup, vmsCgroup)
		sh(t, `cd "/sys/fs/cgroup$1"; [ "$(cat memory.high)" -lt "$(cat memory.max)" ]; grep -q '^[0-9]' cpu.max`, cgroup)
	}
	if out, err := try("systemctl restart glovebox-vms"); err == nil {
		t.Errorf("the VMs' unit was restarted: %s", out)
	}
	for unit, most := range map[string]float64{"glovebox": 6, "glovebox-drain": 3} {
		report := sh(t, `systemd-analyze security "$1" | tail -n 1`, unit)
		t.Log(report)
		if exposure, err := strconv.ParseFloat(regexp.MustCompile(`\d+\.\d`).FindString(report), 64); err != nil || exposure > most {
			t.Errorf("want an exposure of at most %v", most)
		}
	}
}

func otherWork(t *testing.T) {
	image := imagetest.Image(t, "amd64", oci.Config{}, imagetest.Tar(t, imagetest.File("bin/su", "text").With(0o4755, 0, 0)))
	check(t, os.WriteFile("image.tar", imagetest.DockerArchive(t, map[string]oci.Image{"example.com/small:1": image}), 0o600))
	sh(t, `glovebox --server "$1/glovebox.sock" image import image.tar`, stateDir)

	serve(t, "127.0.0.1:80", harness.Text("reached"))
	sh(t, `echo 127.0.0.1 docs.example.com >> /etc/hosts
		glovebox session policy "$1" --allow docs.example.com --allow-private 127.0.0.1/32`, sessionOf(t, models[1]))
	wantText(t, inGuest(t, sessionOf(t, models[1]), "curl -sS http://docs.example.com"), "reached")
}

func restart(t *testing.T) {
	before, gateways := vmms(), cgroupsOf("glovebox-gateway")
	sh(t, "systemctl restart glovebox")
	if after := cgroupsOf("glovebox-gateway"); len(after) == 0 || !maps.Equal(gateways, after) {
		t.Errorf("the gateways were %v, and are %v", gateways, after)
	}
	if fronts := cgroupsOf("glovebox-front"); len(fronts) != 1 {
		t.Errorf("the fronts are %v", fronts)
	}
	wantText(t, sh(t, `GLOVEBOX_API_KEY=$(glovebox --server "$1/glovebox.sock" key create --scope read) glovebox --server 127.0.0.1:7070 session list`, stateDir), sessionOf(t, models[0]))
	for _, cgroup := range gateways {
		wantText(t, cgroup, vmsCgroup)
	}
	for _, provider := range models {
		release(t, sessionOf(t, provider), "restart")
		awaitCommand(t, sessionOf(t, provider), "reboot")
	}
	if after := vmms(); !maps.Equal(before, after) {
		t.Errorf("the VMMs were %v, and are %v", before, after)
	}
}

// checkClock asks the guest's kernel how much of a 100 s error it has been told to slew away.
func checkClock(t *testing.T) {
	const pending = `python3 -Sc 'import ctypes; left = (ctypes.c_long * 2)(); ctypes.CDLL(None).adjtime(None, left); print(left[0])'`
	inGuest(t, sessionOf(t, models[0]), "sudo date -s '-100 seconds'")
	var seconds int
	eventually(t, "a correction", func() bool {
		seconds, _ = strconv.Atoi(inGuest(t, sessionOf(t, models[0]), pending))
		return seconds > 50
	})
	t.Logf("the guest is slewing by %d s", seconds)
}

// reboot starts a call every two seconds, until the daemon has gone.
func reboot(t *testing.T) {
	daemon := "/proc/" + sh(t, "systemctl show -P MainPID glovebox")
	calls := exec.Command("sh", "-c", `while sleep 2; do glovebox session exec "$0" -- echo answered & done > calls.log 2>&1`, sessionOf(t, models[0]))
	calls.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	check(t, calls.Start())
	defer syscall.Kill(-calls.Process.Pid, syscall.SIGKILL) //nolint:errcheck // the shutdown would end them too
	sh(t, `until grep -qs answered calls.log; do sleep 1; done; touch "$1"; systemctl reboot`, rebooted)
	eventually(t, "the daemon's exit", func() bool { return !exists(daemon) })
	wantText(t, sh(t, "cat calls.log"), "drained and held")
}

func checkShutdown(t *testing.T) {
	journal := sh(t, "journalctl --boot=-1 -o short-monotonic")
	if _, after, drained := strings.Cut(journal, "drained: paused=2"); !drained || strings.Contains(after, "state=running") {
		t.Errorf("the sessions were not drained, or one woke:\n%s", after)
	}
	if trouble := regexp.MustCompile(`.*(Killing process|stop.* timed out|remains running|glovebox.*Failed with).*`).FindAllString(journal, -1); trouble != nil {
		t.Errorf("the shutdown logged:\n%s", strings.Join(trouble, "\n"))
	}
	t.Log(sh(t, "journalctl --boot=-1 -o short-monotonic | grep -iE 'Stopp.*glovebox|paused|Journal stopped'"))
	// This waits for the boot to end.
	if state, _ := try("systemctl is-system-running --wait; systemctl show -P NRestarts glovebox"); state != "running\n0" {
		t.Errorf("the system's state, and the daemon's restarts: %q", state)
	}
}

func stopDrainUnit(t *testing.T) {
	sh(t, `glovebox session kill "$1"; systemctl stop glovebox-drain`, sessionOf(t, models[1]))
	if left := vmms(); len(left) > 0 {
		t.Errorf("still running: %v", left)
	}
	inGuest(t, sessionOf(t, models[0]), "true")
	sh(t, "systemctl start glovebox-drain")
}

func useAsMember(t *testing.T) {
	sh(t, `useradd member; useradd stranger
		groupadd --system glovebox; usermod --append --groups glovebox member
		echo 'socket: {group: glovebox}' >> /etc/glovebox/config.yaml; systemctl restart glovebox`)
	const as = `cd /; user=$1; shift; runuser -u "$user" -- glovebox "$@"`
	wantText(t, sh(t, as, "member", "session", "exec", sessionOf(t, models[0]), "--", "echo", "reached"), "reached")
	refused, _ := try(as, "member", "tenant", "create", "acme")
	wantText(t, refused, "operator")
	refused, _ = try(as, "stranger", "session", "list")
	wantText(t, refused, "socket.group")
}

// runAlone leaves a session running, for the removal to pause.
func runAlone(t *testing.T) {
	sh(t, "systemctl stop glovebox")
	wantText(t, sh(t, "glovebox run -- echo alone"), "alone")
	sh(t, "systemctl start glovebox")
	if running := vmms(); len(running) != 1 {
		t.Errorf("want the session's VMM alone, got %v", running)
	}
}

func remove(t *testing.T) {
	sh(t, "apt-get remove -y glovebox")
	if left := vmms(); len(left) > 0 || exists("/sys/fs/cgroup/glovebox.slice") {
		t.Errorf("the slice or a VMM is left: %v", left)
	}
	// Only a session that was paused has stored memory.
	sh(t, `find "$1/sessions/" -name memory | grep -q .`, stateDir)
}

// upgrade starts from a release whose VMs have their cgroups at the top.
func upgrade(t *testing.T) {
	session := sh(t, `umount "$2/storage"; rm -r "$2"; dpkg --force-confold -i "$1" >/dev/null 2>&1; systemctl enable -q --now glovebox; glovebox session create`, job.PreviousPackage, stateDir)
	before := vmms()
	sh(t, `dpkg --force-confold -i "$1"; systemctl is-active glovebox-vms`, job.Package)
	inGuest(t, session, "echo kept > /tmp/note")
	if after := vmms(); len(before) != 1 || !maps.Equal(before, after) {
		t.Errorf("the VMMs were %v, and are %v", before, after)
	}
	sh(t, "systemctl stop glovebox.slice; systemctl start glovebox")
	wantText(t, inGuest(t, session, "cat /tmp/note"), "kept")
	for _, cgroup := range before {
		if exists("/sys/fs/cgroup" + cgroup) {
			t.Errorf("%s is left", cgroup)
		}
	}
	for _, cgroup := range vmms() {
		wantText(t, cgroup, vmsCgroup)
	}
}
