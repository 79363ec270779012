package qemu

import "testing"

func TestOnlyTheDisksFailedWritesCount(t *testing.T) {
	if !failedWrite.MatchString("I/O error, dev vdb, sector 4096 op 0x1:(WRITE) flags 0x800") ||
		failedWrite.MatchString("I/O error, dev vda, sector 0 op 0x1:(WRITE) flags 0x800") {
		t.Error("the disk should match, and the read-only root should not")
	}
}
