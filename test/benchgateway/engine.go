package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"glovebox/daemon/egress"
	"glovebox/daemon/journal"
	"glovebox/daemon/store"
	"glovebox/internal/wait"
	"glovebox/jailer"
	"glovebox/network/gateway"
	"glovebox/network/netns"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

// owner is a session with a fixed policy.
type owner struct{ rules egress.Rules }

func (o owner) Rules() (egress.Rules, error) { return o.rules, nil }
func (owner) CallIDs() []string              { return nil }
func (owner) Refused(*v1.NetworkEvent)       {}
func (owner) Secret(context.Context, policy.Credential) (string, error) {
	return "", errors.ErrUnsupported
}
func (owner) Ask(context.Context, string, uint16, string) (context.Context, bool) {
	return nil, false
}

// serveEngine runs the confined gateway, and journals its events, until its standard input ends.
func serveEngine() (err error) {
	authority, _, err := openAuthority()
	if err != nil {
		return err
	}
	rules := egress.Rules{PolicyText: fmt.Sprintf(
		"version: 1\nnetwork: {allow: [%s, {host: %s, tls: passthrough}], private_ranges: [%s]}", inspectedName, passthroughName, originAddress)}
	if rules.Set.Session, err = policy.Parse("bench", []byte(rules.PolicyText)); err != nil {
		return err
	}
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	if err := errors.Join(os.WriteFile("roots.pem", authority.PEM(), 0o600), os.Setenv("SSL_CERT_FILE", "roots.pem")); err != nil {
		return err
	}
	db, err := store.Open(context.Background(), dir)
	if err != nil {
		return err
	}
	defer db.Close()
	vm := egress.VM{Host: jailer.Host{JailDir: "jails"}, Spec: jailer.Spec{ID: "benchgateway", VCPUs: runtime.NumCPU()}}
	if vm.Namespace, err = netns.Open(os.Getenv(namespaceVariable)); err != nil {
		return err
	}
	logger := hclog.New(&hclog.LoggerOptions{Level: hclog.Warn})
	service, err := egress.New(egress.Config{
		CA: authority, Store: db, Logger: logger,
		// It stands for the hosts file that Squid is given.
		LookUp: func(context.Context, string, string) ([]netip.Addr, error) {
			return []netip.Addr{netip.MustParseAddr(originAddress)}, nil
		},
		// The limits are still counted, but set too high to be what is measured.
		Limits: gateway.Limits{ConnectionsPerSecond: 1 << 20, BytesPerSecond: 1 << 40},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, jailer.Destroy(context.Background(), vm.Host, vm.Spec)) }()
	ctx, cancel := context.WithCancel(context.Background())
	go func() { _, _ = io.Copy(io.Discard, os.Stdin); cancel() }()

	// The gateway gets a new log before one reaches its quota, past which events would only be counted.
	events := journal.New(db, logger)
	var sequence, stored uint64
	for ctx.Err() == nil {
		id := fmt.Sprint("bench-", sequence)
		log := events.Network(id)
		g, err := service.Open(vm, egress.Session{ID: id, Tenant: "default", Owner: owner{rules}, Log: log, Sent: new(atomic.Int64)})
		if err != nil {
			return err
		}
		for log.Sequence() < sequence+journal.NetworkQuota && wait.Sleep(ctx, 100*time.Millisecond) == nil {
		}
		g.Detach()
		events.Flush()
		count, err := db.NextOffset(context.Background(), id)
		if err != nil {
			return err
		}
		sequence, stored = log.Sequence(), stored+count
	}
	fmt.Printf("journal: %d events stored\n", stored)
	return nil
}
