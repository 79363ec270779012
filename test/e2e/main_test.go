// Package e2e tests the real binary from outside, once for each VMM. See package
// harness for the variables that it reads.
package e2e

import (
	"testing"

	"glovebox/test/harness"
)

func TestMain(m *testing.M) {
	harness.InPrivateMounts()
	harness.Main(m)
}
