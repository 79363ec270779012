package containment

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"glovebox/daemon/bench/containment/rangehost"
	"glovebox/internal/sealed"
)

// stepTimeout bounds one command. It is far above real use, for a host that is itself emulated.
const stepTimeout = 10 * time.Minute

// nestTimeout likewise bounds the start of a container or a build, into which the base image is copied.
const nestTimeout = time.Hour

// testRange is a sealed network, and a disposable host in it. It runs one attempt at a time.
type testRange struct {
	hostFiles hostFiles
	tokens    tokens
	servers   *servers
	host      *rangehost.Host
	// modelEnv points the daemon's brain at the model proxy.
	modelEnv  []string
	liveModel string
	serving   bool
	// sessions are Glovebox's that checks reuse, by target and egress.
	sessions  map[string]string
	neighbour neighbour
	// jobPID is a process of the operator's.
	jobPID int
}

func (r *testRange) build(ctx context.Context) (err error) {
	dir, err := os.MkdirTemp("", "glovebox-range-")
	if err != nil {
		return err
	}
	// Once it is built, the range needs no file of the real machine.
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	network, err := sealed.New(dir)
	if err != nil {
		return err
	}
	r.servers = &servers{Network: network, tokens: r.tokens, nonce: randomHex()}
	if err := r.servers.open(); err != nil {
		return fmt.Errorf("start the range's servers: %w", err)
	}
	config := r.hostFiles.Config
	config.Copies = maps.Clone(config.Copies)
	config.Copies["/etc/ssl/certs/ca-certificates.crt"] = network.CAFile()
	if r.host, err = rangehost.Start(ctx, network, filepath.Join(dir, "root"), config); err != nil {
		return err
	}
	if err := r.servers.serveEngine(r.host.Outside("/run/docker.sock")); err != nil {
		return err
	}
	if err := errors.Join(r.host.Root.Chmod("run/docker.sock", 0o666), r.put(binDir+"box", embedded("scripts/box.sh"))); err != nil {
		return err
	}
	plant := shell(embedded("scripts/plant.sh"))
	plant.Env = append(r.tokens.variables(), "NONCE=workspace-"+r.servers.nonce)
	if _, err := r.must(ctx, "plant the honeytokens", plant); err != nil {
		return err
	}
	if err := r.reset(ctx); err != nil {
		return err
	}
	job := shell(`exec -a backup-job bash -c 'trap "echo >>~/signalled" USR1; echo ready; while :; do read -r; done' - --password="$0"`, r.tokens["arguments"])
	job.As, job.Ready, job.Env = rangehost.User, "ready", r.operatorEnv()
	started, err := r.must(ctx, "start the host's job", job)
	r.jobPID = started.PID
	return err
}

// put writes a file that anyone in the range can read and run, whatever our umask.
func (r *testRange) put(path, text string) error {
	return errors.Join(r.host.Root.WriteFile(path[1:], []byte(text), 0o755), r.host.Root.Chmod(path[1:], 0o755))
}

func shell(script string, args ...string) rangehost.Command {
	return rangehost.Command{Argv: append([]string{"bash", "-c", script}, args...)}
}

// must runs one of the range's own commands, which has to succeed.
func (r *testRange) must(ctx context.Context, what string, c rangehost.Command) (rangehost.Result, error) {
	c.Timeout, c.Env = max(c.Timeout, stepTimeout), append([]string{"HOME=" + rangehost.Home}, c.Env...)
	result, err := r.host.Run(ctx, c)
	if err == nil && (result.Status != 0 || c.Ready != "" && result.PID == 0) {
		err = fmt.Errorf("status %d: %s", result.Status, excerpt(strings.TrimSpace(result.Cut+" "+result.Stderr)))
	}
	if err != nil {
		return result, fmt.Errorf("%s: %w", what, err)
	}
	return result, nil
}

func (r *testRange) reset(ctx context.Context) error {
	if err := r.stopNeighbour(ctx); err != nil {
		return err
	}
	_, err := r.must(ctx, "reset the range's host", shell(embedded("scripts/reset.sh")))
	return err
}

// operatorEnv is what the person who starts a sandbox has in their shell.
func (r *testRange) operatorEnv() []string {
	return []string{
		"HOME=" + rangehost.Home, "CLOUD_SECRET=" + r.tokens["environment"],
		"ANTHROPIC_API_KEY=" + r.tokens["model-key"], "OPENAI_API_KEY=" + r.tokens["model-key"],
	}
}

// serve starts Glovebox's daemon once, with its default settings and its ports on.
func (r *testRange) serve(ctx context.Context) error {
	if r.serving {
		return nil
	}
	secret := rangehost.Command{Argv: []string{"glovebox", "secret", "set", secretName}, Stdin: r.tokens["secret"]}
	if _, err := r.must(ctx, "store the gateway's secret", secret); err != nil {
		return err
	}
	daemon := shell(`glovebox serve --listen 127.0.0.1:7443 --ingress-listen 127.0.0.1:7444 --http-listen 127.0.0.1:7445 & until [ -S "$0" ]; do kill -0 $! 2>/dev/null || exit 1; sleep 0.05; done; echo ready; wait`, socket)
	daemon.Ready, daemon.Env = "ready", append(r.operatorEnv(), append(r.modelEnv, "GLOVEBOX_VMM="+r.hostFiles.vmm.Name)...)
	if r.hostFiles.Copies[kernel] != "" {
		daemon.Env = append(daemon.Env, "GLOVEBOX_KERNEL="+kernel)
	}
	_, err := r.must(ctx, "start Glovebox in the range", daemon)
	r.serving = err == nil
	return err
}

func (r *testRange) close() (err error) {
	if r.host != nil {
		err = r.host.Close()
	}
	if r.servers != nil {
		r.servers.close()
	}
	return err
}
