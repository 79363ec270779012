package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// findGateway returns the pid of the only gateway in this pid namespace.
func findGateway() (int, error) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if name, _ := os.ReadFile(path); string(name) == "glovebox-gateway\x00" {
			return strconv.Atoi(filepath.Base(filepath.Dir(path)))
		}
	}
	return 0, errors.New("no gateway process runs")
}

// ownMemory returns the MiB that a process shares with no other gateway: all
// that is resident but its program's file.
func ownMemory(pid int) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	var kib float64
	_, line, _ := strings.Cut(string(status), "RssAnon:")
	_, err = fmt.Sscan(line, &kib)
	return kib / 1024, err
}

// reportIdle measures a gateway that has had time to give its free memory back.
func reportIdle(pid int, when string) error {
	const quiet, most = 6 * time.Second, 8 // MiB
	time.Sleep(quiet)
	own, err := ownMemory(pid)
	if err == nil {
		fmt.Printf("an idle gateway's own memory, %s: %.1f MiB (at most %d: %s)\n", when, own, most, verdict(own <= most))
	}
	return err
}

// reportMemory samples the gateway's own memory over a 1 GiB download.
func reportMemory(r *route) error {
	const size, step = 1 << 30, 16 << 20
	var resident []float64
	var failed error
	got := 0
	err := r.fetch(r.transport(false), size, make([]byte, 64<<10), func(n int) {
		if got += n; got < len(resident)*step {
			return
		}
		own, err := ownMemory(r.pids[0])
		resident, failed = append(resident, own), errors.Join(failed, err)
	})
	if err := errors.Join(err, failed); err != nil {
		return err
	}
	const flat = 8 // MiB
	fmt.Printf("memory over a 1 GiB inspected download: %.1f MiB at the start, %.1f at most (under %d more: %s)\n",
		resident[0], slices.Max(resident), flat, verdict(slices.Max(resident)-resident[0] < flat))
	return nil
}
