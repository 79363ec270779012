package fleet

import (
	"context"
	"math/rand/v2"
	"time"

	"glovebox/daemon/fault"
	"glovebox/daemon/secrets"
	"glovebox/internal/wait"
	"glovebox/network/policy"
	fleetv1 "glovebox/proto/glovebox/fleet/v1"
)

const (
	// replicaPatience is how long a host looks for a replica that answers, giving each replicaTimeout.
	replicaPatience = time.Minute
	replicaTimeout  = 10 * time.Second
)

// Secrets is a host's way to them. It has no key, and keeps no value.
type Secrets struct {
	Host     string
	Replicas *Directory
	// Local resolves the host's own variables and files.
	Local *secrets.Vault
}

// Resolve is Vault.Resolve.
func (s Secrets) Resolve(ctx context.Context, tenant string, c policy.Credential) (string, error) {
	if c.Secret == "" {
		return s.Local.Resolve(ctx, tenant, c)
	}
	for began := time.Now(); ; {
		replicas, err := s.Replicas.Members(ctx)
		for _, i := range rand.Perm(len(replicas)) {
			var value string
			value, err = s.ask(ctx, replicas[i].Id, &fleetv1.OpenSecretRequest{HostId: s.Host, Tenant: tenant, Name: c.Secret})
			if reason := fault.Of(err); err == nil || reason != nil && reason != fault.DatabaseDown && reason != fault.HostUnreachable {
				return value, err
			}
		}
		if time.Since(began) > replicaPatience {
			return "", fault.HostUnreachable.Wrap(err, "no replica answers, and only they can open secret %.128q", c.Secret)
		}
		if err := wait.Sleep(ctx, directoryPeriod/4); err != nil {
			return "", err
		}
	}
}

func (s Secrets) ask(ctx context.Context, replica string, req *fleetv1.OpenSecretRequest) (string, error) {
	conn, err := s.Replicas.Conn(replica)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, replicaTimeout)
	defer cancel()
	reply, err := fleetv1.NewReplicaServiceClient(conn).OpenSecret(ctx, req)
	return reply.GetValue(), err
}
