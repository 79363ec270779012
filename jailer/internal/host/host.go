// Package host describes this machine's CPU and kernel.
package host

import (
	"bufio"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// CPUInfo is the first processor in /proc/cpuinfo.
type CPUInfo map[string]string

// CPU reads the host's, once.
var CPU = sync.OnceValue(func() CPUInfo {
	cpu := CPUInfo{}
	f, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return cpu
	}
	defer f.Close()
	for lines := bufio.NewScanner(f); lines.Scan() && lines.Text() != ""; {
		name, value, _ := strings.Cut(lines.Text(), ":")
		cpu[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	return cpu
})

// Identity is what a snapshot depends on.
func (c CPUInfo) Identity() []string {
	return []string{runtime.GOARCH, c["vendor_id"], c["cpu family"], c["model"], c["stepping"], c["flags"]}
}

// TSCKHz is the rate of the time-stamp counter, which on x86 is half the BogoMIPS.
func (c CPUInfo) TSCKHz() int {
	if bogomips, _ := strconv.ParseFloat(c["bogomips"], 64); bogomips >= 1000 {
		return int(bogomips * 500)
	}
	return 2_600_000
}

// KernelRelease is `uname -r`.
func KernelRelease() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only for a bad pointer
	return unix.ByteSliceToString(name.Release[:])
}

var versionPattern = regexp.MustCompile(`(\d+)\.(\d+)\.(\d+)(-[\w.-]+)?`)

// FindVersion returns the first version in text, such as 1.17.0-dev, or "".
func FindVersion(text string) string { return versionPattern.FindString(text) }

// CompareVersion compares the first version in text with major.minor.patch.
func CompareVersion(text string, major, minor, patch int) int {
	var number []int
	if m := versionPattern.FindStringSubmatch(text); m != nil {
		for _, part := range m[1:4] {
			n, _ := strconv.Atoi(part)
			number = append(number, n)
		}
	}
	return slices.Compare(number, []int{major, minor, patch})
}
