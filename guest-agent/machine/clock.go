package machine

import (
	"log"
	"math"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// hostClockDevice comes from ptp_kvm, the only PTP driver that is loaded.
	hostClockDevice = "/dev/ptp0"
	clockPeriod     = 30 * time.Second
	clockSamples    = 5
)

// FollowHostClock corrects the drift of the wall clock, for good. It only slews,
// by at most 0.5 ms a second, so time never runs back and a date that a command
// has set stays. It returns at once where KVM offers no clock, as under emulation.
func FollowHostClock() {
	fd, err := unix.Open(hostClockDevice, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	for range time.Tick(clockPeriod) {
		if err := slewTo(fd); err != nil {
			log.Printf("follow the host's clock: %v", err)
		}
	}
}

// slewTo does without the precise cross timestamp, which fails in a guest whose
// clock source is the TSC.
func slewTo(fd int) error {
	var behind time.Duration
	// The quickest sample is the least disturbed by a preempted vCPU.
	quickest := time.Duration(math.MaxInt64)
	for range clockSamples {
		var host unix.Timespec
		before := time.Now()
		if err := unix.ClockGettime(unix.FdToClockID(fd), &host); err != nil {
			return err
		}
		if took := time.Since(before); took < quickest {
			quickest, behind = took, time.Unix(host.Unix()).Sub(before)-took/2
		}
	}
	_, err := unix.Adjtimex(&unix.Timex{Modes: unix.ADJ_OFFSET_SINGLESHOT, Offset: behind.Microseconds()})
	return err
}
