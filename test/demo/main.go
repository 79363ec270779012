// Command demo shows Glovebox's main job with no key and no outside network. In
// a real VM, a replayed agent fixes a failing project, reaches an allowed server
// and is refused a forbidden one. `make demo` runs it, `make console` runs it on a
// daemon, to be watched in a browser, and `make demo-fleet` moves it between hosts.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"embed"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"glovebox/internal/sealed"
)

//go:embed *.yaml project/*.py
var files embed.FS

const (
	allowedName   = "docs.example.com"
	forbiddenName = "forbidden.example.com"
	task          = "Make the tests pass."
)

func main() {
	binary := flag.String("glovebox", "bin/glovebox", "the binary")
	console := flag.Bool("console", false, "serve the console until Ctrl-C, and print links to it")
	port := flag.Int("port", 7074, "the console's port on loopback; 0 is any")
	fleet := flag.String("fleet", "", "show a fleet, with the S3 server in this directory")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := run(*binary, func(d *demo) error {
		if *console {
			return d.console(ctx, *port)
		} else if *fleet != "" {
			return d.fleet(ctx, *fleet)
		}
		// Arguments after "--" go to `glovebox agent`.
		return d.agent(ctx, flag.Args())
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

type demo struct {
	binary, dir, stateDir string
	// env is added to each command's.
	env                []string
	network            *sealed.Network
	allowed, forbidden *sealed.Server
	// revision is random, and only the allowed server knows it.
	revision string
}

// run gives show a network with its servers, and removes it afterwards.
func run(binary string, show func(*demo) error) (err error) {
	if binary, err = filepath.Abs(binary); err != nil {
		return err
	}
	d := &demo{binary: binary, revision: rand.Text()}
	// A jail needs device files, which /tmp often forbids.
	if d.dir, err = os.MkdirTemp(cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"), "glovebox-demo"); err != nil {
		return err
	}
	defer os.RemoveAll(d.dir)
	d.stateDir = filepath.Join(d.dir, "state")
	if err := os.CopyFS(d.dir, files); err != nil {
		return err
	}
	if d.network, err = sealed.New(d.dir); err != nil {
		return err
	}
	defer d.network.Close()
	page := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "A discount is a percentage of the sum. (Revision %s)\n", d.revision)
	})
	if d.allowed, err = d.network.Serve(page, allowedName); err != nil {
		return err
	}
	if d.forbidden, err = d.network.Serve(http.NotFoundHandler(), forbiddenName); err != nil {
		return err
	}
	return show(d)
}

func introduce(w io.Writer) {
	fmt.Fprintf(w, "This runs in a network with no link out, where %s and %s are local servers.\n", allowedName, forbiddenName)
	fmt.Fprintf(w, "A replay stands in for the model. The VM, the commands and the refusals are real.\n\n")
}

// claim is something that the demo has checked.
type claim struct {
	text string
	true bool
}

func judge(claims []claim) error {
	fmt.Println("\nChecked on the host:")
	failed := 0
	for _, c := range claims {
		mark := "ok"
		if !c.true {
			mark = "FAILED"
			failed++
		}
		fmt.Printf("  %-6s %s\n", mark, c.text)
	}
	if failed > 0 {
		return fmt.Errorf("%d checks failed: run `sudo bin/glovebox doctor`", failed)
	}
	fmt.Println("\nThe demo passed. Its files are removed; the kernel and the image stay for your own runs.")
	return nil
}
