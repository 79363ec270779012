// Command glovebox runs an AI agent's tool calls in jailed microVMs.
package main

import (
	"os"

	"glovebox/cmd/glovebox/internal/admincmd"
	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/benchcmd"
	"glovebox/cmd/glovebox/internal/exit"
	"glovebox/cmd/glovebox/internal/hostcmd"
	"glovebox/cmd/glovebox/internal/imagecmd"
	"glovebox/cmd/glovebox/internal/policycmd"
	"glovebox/cmd/glovebox/internal/runcmd"
	"glovebox/cmd/glovebox/internal/servecmd"
	"glovebox/cmd/glovebox/internal/sessioncmd"
)

func main() {
	a := &app.App{OpenLocal: servecmd.OpenLocal}
	root := a.Root(
		hostcmd.Setup, hostcmd.Doctor, servecmd.Serve,
		runcmd.Run, runcmd.Agent, runcmd.MCP,
		sessioncmd.Session, sessioncmd.Snapshot, sessioncmd.Approval, policycmd.Policy, imagecmd.Image,
		admincmd.Console, admincmd.Tenant, admincmd.Key, admincmd.Secret, admincmd.Webhook, admincmd.Usage, admincmd.Drain,
		admincmd.Host, servecmd.Fleet,
		benchcmd.Bench,
	)
	os.Exit(int(exit.Report(root.Execute())))
}
