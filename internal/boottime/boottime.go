// Package boottime is the clock of leases. All of a machine's processes share it, no one
// can set it, and it runs on while the machine is suspended.
package boottime

import (
	"time"

	"golang.org/x/sys/unix"
)

// Now returns the time since the machine booted.
func Now() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // it fails only for a clock that there is not
	return time.Duration(now.Nano())
}
