// Package benchcmd has `glovebox bench`.
package benchcmd

import (
	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
)

// Bench makes `glovebox bench`.
func Bench(a *app.App) *cobra.Command {
	group := app.Group("bench", "Measure how fast sessions are, and how well a sandbox holds")
	group.AddCommand(newSpeed(a), newContainment(a))
	return group
}
