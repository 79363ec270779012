package e2e

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"

	"glovebox/test/harness"
)

func TestRunEndsWithTheCommandsStatusAndLeavesNothing(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	input := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(input)
	cmd := h.Command("run", "--", "sh", "-c", "cat; echo apart >&2")
	cmd.Stdin = bytes.NewReader(input)
	if r := h.StartCmd(cmd).Wait(); r.Code != 0 || r.Stdout != string(input) || r.Stderr != "apart\n" {
		t.Errorf("status %d, %d bytes back, stderr %q", r.Code, len(r.Stdout), r.Stderr)
	}
	wantNothingLeft(t, h)

	for _, c := range []struct {
		args   []string
		code   int
		stderr []string
	}{
		{[]string{"sh", "-c", "getent hosts no.example.com; exit 7"}, 7, []string{"denied no.example.com", "--allow no.example.com", "glovebox policy suggest "}},
		{[]string{"--timeout", "1", "sh", "-c", "sleep 999 & wait"}, 124, []string{"raise --timeout"}},
		{[]string{"no-such-program"}, 127, []string{"not found"}},
		{[]string{"/etc/passwd"}, 126, []string{"permission denied"}},
	} {
		wantExit(t, h.Run(append([]string{"run"}, c.args...)...), c.code, c.stderr...)
		wantNothingLeft(t, h)
	}
}

func TestRunPassesOnCtrlCAndStillSaves(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	p := h.Start("run", "--out", "out", "--", "sh", "-c", "trap 'echo work > file; exit 130' INT; echo ready; while :; do sleep 1; done")
	p.WaitFor("ready")
	p.Signal(os.Interrupt)
	wantExit(t, p.Wait(), 130, "saved in out")
	wantText(t, hostShell(t, h, "cat out/file"), "work")
	wantNothingLeft(t, h)
}

func TestRunEndsWhenNoOneReadsItsOutput(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	for _, closed := range []bool{true, false} {
		r, w, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		defer r.Close()
		cmd := h.Command("run", "yes")
		cmd.Stdout = w
		p := h.StartCmd(cmd)
		w.Close()
		if _, err := r.Read(make([]byte, 1)); err != nil {
			t.Fatal(err, p.Wait())
		}
		signal := syscall.SIGPIPE
		if closed {
			r.Close()
		} else {
			signal = syscall.SIGTERM
			p.Signal(signal)
		}
		wantExit(t, p.Wait(), 128+int(signal))
		wantNothingLeft(t, h)
	}
}

func TestVMDiesWithAKilledRun(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	p := h.Start("run", "--", "sh", "-c", "echo ready; sleep 999")
	p.WaitFor("ready")
	if len(h.VMMs()) == 0 {
		t.Fatal("no VMM is seen while the command runs")
	}
	p.Signal(os.Kill)
	p.Wait()
	h.Eventually("the VM is gone", func() bool { return len(h.VMMs()) == 0 })
	h.Eventually("the watchdog has exited", func() bool { return !strings.Contains(strings.Join(h.Leftovers(), "\n"), "watchdog") })
	if len(h.Leftovers()) == 0 {
		t.Fatal("a killed run left nothing for the next start to remove")
	}
	h.MustRun("run", "true")
	wantNothingLeft(t, h)
}

func TestTenRunsAtOnce(t *testing.T) {
	h := harness.New(t)
	var runs []*harness.Process
	var inputs []*os.File
	for i := range 10 {
		r, w, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		cmd := h.Command("run", "--env", fmt.Sprint("N=", i), "--", "sh", "-c", `echo $N >> mine; echo ready; read _; cat mine`)
		cmd.Stdin = r
		runs, inputs = append(runs, h.StartCmd(cmd)), append(inputs, w)
		r.Close()
	}
	// No run ends before all ten are up.
	for _, p := range runs {
		p.WaitFor("ready")
	}
	for _, w := range inputs {
		w.Close()
	}
	for i, p := range runs {
		r := p.Wait()
		wantExit(t, r, 0)
		wantText(t, r.Stdout, fmt.Sprint("ready\n", i))
	}
	wantNothingLeft(t, h)
}

func TestEachMistakeGetsOneClearError(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	refused := func(t *testing.T, r harness.Result, cause, fix string) {
		t.Helper()
		wantExit(t, r, 125, cause, fix)
		if r.Stdout != "" || strings.Count(r.Stderr, "glovebox: ") != 1 || strings.Contains(r.Stderr, "rpc error") {
			t.Errorf("want one plain error, got %v", r)
		}
		wantNothingLeft(t, h.For(t))
	}
	h.WriteFile("full/file", "")
	h.WriteFile("bad.yaml", "version: 1\nnetwork:\n  alow: []\n")
	for name, c := range map[string]struct{ args, cause, fix string }{
		"missing image":  {"run --image nope --out new true", `no image "nope"`, "glovebox image import"},
		"no set-up":      {"run --assets-dir ../no-assets true", "", "glovebox setup"},
		"unknown flag":   {"run --memroy 1G true", "--memroy", "glovebox run --help"},
		"bad size":       {"run --memory lots true", `"lots"`, "512M"},
		"bad policy":     {"run --policy bad.yaml true", "bad.yaml:3", "allow"},
		"no command":     {"run", "no command", "after --"},
		"no workspace":   {"run --workspace nope true", "nope: no such", "name a directory"},
		"out not empty":  {"run --out full true", "not empty", "new or empty directory"},
		"patch nowhere":  {"agent --model " + replayOf(h) + " --patch no/p task", "--patch no/p", "directory that you can write"},
		"no model":       {"agent task", "no model", "--model"},
		"no key":         {"agent --model anthropic:x task", "ANTHROPIC_API_KEY is not set", "export it"},
		"no daemon":      {"session list", "no daemon", "glovebox serve"},
		"no such action": {"session frob", `"frob"`, "--help"},
	} {
		t.Run(name, func(t *testing.T) { refused(t, h.For(t).Run(strings.Fields(c.args)...), c.cause, c.fix) })
	}
	wantText(t, hostShell(t, h, "ls"), "bad.yaml\nfull\nreplay.yaml")

	t.Run("no root", func(t *testing.T) {
		h := h.For(t)
		hostShell(t, h, "install -m 755 "+h.Binary+" glovebox")
		cmd := h.Program("./glovebox", "run", "true")
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: 54321, Gid: 54321}
		refused(t, h.StartCmd(cmd).Wait(), "root", "sudo")
	})
	t.Run("root's file under sudo", func(t *testing.T) {
		h := h.For(t)
		hostShell(t, h, "mkdir -p private; echo 'PRIVATE: 1' | tee private/index.json > private/file; chmod 600 private/*")
		h.Env = append(h.Env, "SUDO_UID=54321", "SUDO_GID=54321")
		for _, args := range []string{"run --policy private/file true", "agent --model replay:private/file task", "image import private/file x", "image import private/ x"} {
			refused(t, h.Run(strings.Fields(args)...), "permission denied", "")
		}
	})
	t.Run("full disk", func(t *testing.T) {
		h := h.For(t)
		// The small file system exists only in this command's mount namespace.
		for _, fill := range []string{":", "head -c 9M /dev/zero 2>/dev/null > small/filler"} {
			cmd := h.Program("unshare", "--mount", "sh", "-c", "mkdir -p small; mount -t tmpfs -o size=2m none small; "+fill+`
				glovebox run --state-dir small/state true; status=$?; find small -path '*/jails/*' -o -path '*/sessions/*'; exit $status`)
			refused(t, h.StartCmd(cmd).Wait(), "full", "--state-dir")
		}
	})
	t.Run("guest never boots", func(t *testing.T) {
		h := h.For(t)
		agent := h.WriteFile("agent", crashingProgram())
		config := h.WriteFile("config.yaml", "version: 1\nagent: "+agent+"\n")
		refused(t, h.Run("run", "--config", config, "true"), "guest", "glovebox doctor")
		r := h.Run("doctor", "--config", config)
		if r.Code != 1 || !strings.Contains(r.Stdout, "fail  boot") {
			t.Errorf("doctor: %v", r)
		}
	})
}

// crashingProgram is a static program with nothing at its entry point.
func crashingProgram() string {
	header := elf.Header64{
		Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64), Version: 1,
		Entry: 1 << 20, Phoff: 64, Ehsize: 64, Phentsize: 56, Phnum: 1,
	}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	program, _ := binary.Append(nil, binary.LittleEndian, struct {
		elf.Header64
		elf.Prog64
	}{header, elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R), Vaddr: 1 << 22, Filesz: 120, Memsz: 120}})
	return string(program)
}

func TestDoctorBootsAGuest(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	proof := map[string]string{"qemu": "ran a command under QEMU", "firecracker": "KVM works"}[harness.VMM()]
	if out := h.MustRun("doctor", "--json"); !strings.Contains(out, proof) || !strings.Contains(out, `"ok":true`) {
		t.Errorf("want %q in %s", proof, out)
	}
	if r := h.Run("doctor", "--assets-dir", "no-assets"); r.Code != 1 || !strings.Contains(r.Stdout, "fix: run `sudo glovebox setup`") {
		t.Errorf("without set-up: %v", r)
	}
	alone := h.Program("sh", "-c", `cp "$(command -v glovebox)" alone && exec ./alone doctor`)
	if r := h.StartCmd(alone).Wait(); r.Code != 1 || !strings.Contains(r.Stdout, "fail  gateway") || strings.Contains(r.Stdout, "fail  front") {
		t.Errorf("without the gateway's binary: %v", r)
	}
	port := h.WriteFile("port.yaml", "version: 1\nmetrics: {listen: '127.0.0.1:0'}\n")
	if r := h.StartCmd(h.Program("sh", "-c", `exec ./alone doctor --config "$0"`, port)).Wait(); !strings.Contains(r.Stdout, "fail  front") {
		t.Errorf("with a port, and without the front's binary: %v", r)
	}
	wantNothingLeft(t, h)
}
