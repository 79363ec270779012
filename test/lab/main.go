// Command lab runs tests on real Firecracker where KVM cannot boot a guest. QEMU
// emulates a machine with AMD-V, whose kernel gives Firecracker a working KVM.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"glovebox/images"
)

const usage = `Usage, as root and from within the repository:

  go run ./test/lab [flags] PACKAGE...   build these test packages, and run them in the lab
  go run ./test/lab [flags] -- CMD...    run a command in the lab
  go run ./test/lab -server SUITE -deb FILE ./test/server
                                         run the server suite on Debian, with systemd
  go run ./test/lab -where               print where Firecracker can run: direct, lab or none

`

type options struct {
	run, skip string
	verbose   bool
	timeout   time.Duration
	memoryMiB int
	assets    string
	packages  []string
	command   []string
	// fileSystem is a key of root.MakeDisk.
	fileSystem string
	// server is a suite of Debian, whose root is kept in roots.
	server, roots        string
	deb, previousDeb, s3 string
}

func main() {
	status, err := run()
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		status = 125
	}
	os.Exit(status)
}

func run() (int, error) {
	var o options
	flag.StringVar(&o.run, "run", "", "run only the tests that match this `pattern`")
	flag.StringVar(&o.skip, "skip", "", "skip the tests that match this `pattern`")
	flag.BoolVar(&o.verbose, "v", false, "name each test as it runs")
	flag.DurationVar(&o.timeout, "timeout", time.Hour, "end the lab after this long")
	memoryMiB := 4096
	if os.Getenv("GLOVEBOX_TEST_LONG") == "1" {
		memoryMiB = 6144 // for a range with Docker in it
	}
	flag.IntVar(&o.memoryMiB, "memory", memoryMiB, "the lab's memory in `MiB`")
	flag.StringVar(&o.server, "server", "", "boot this `suite` of Debian, such as trixie, in place of the host's files")
	flag.StringVar(&o.deb, "deb", "", "the `package` for a server to install")
	flag.StringVar(&o.previousDeb, "previous-deb", "", "a `package` for a server to upgrade from")
	flag.StringVar(&o.s3, "fleet", "", "give a server PostgreSQL, PgBouncer, and the S3 server in this `directory`")
	ext4 := flag.Bool("ext4", false, "give the lab a disk without reflinks, in place of XFS")
	where := flag.Bool("where", false, "print where Firecracker can run")
	flag.Usage = func() {
		fmt.Fprint(flag.CommandLine.Output(), usage)
		flag.PrintDefaults()
	}
	args := os.Args[1:]
	if i := slices.Index(args, "--"); i >= 0 {
		args, o.command = args[:i], args[i+1:]
	}
	_ = flag.CommandLine.Parse(args) // exits on an error
	if o.packages = flag.Args(); !*where && (len(o.packages) == 0) == (len(o.command) == 0) {
		flag.Usage()
		return 2, nil
	}
	if o.fileSystem = "xfs"; *ext4 {
		o.fileSystem = "ext4"
	}
	if os.Geteuid() != 0 {
		return 0, errors.New("this needs root: run it with sudo")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	root, err := goOutput(ctx, "list", "-m", "-f", "{{.Dir}}")
	if err != nil {
		return 0, err
	}
	o.assets = cmp.Or(os.Getenv("GLOVEBOX_TEST_ASSETS_DIR"), root+"/.cache/assets")
	o.roots = root + "/.cache/servers"
	store, err := images.Open(o.assets)
	if err != nil {
		return 0, err
	}
	work, err := os.MkdirTemp("", "glovebox-lab-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(work)
	if *where {
		place, err := whereFirecrackerRuns(ctx, o, store)
		if err == nil {
			fmt.Println(place)
		}
		return 0, err
	}
	build := prepare
	if o.server != "" {
		build = prepareServer
	}
	m, err := build(ctx, o, store, work)
	if err != nil {
		return 0, err
	}
	// The tests' own timeout comes first, since it prints their stacks.
	ctx, cancel := context.WithTimeout(ctx, o.timeout+2*time.Minute)
	defer cancel()
	return m.run(ctx)
}
