package fleet

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	"glovebox/daemon/fault"
	"glovebox/daemon/secrets"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
	"glovebox/internal/wait"
	"glovebox/network/policy"
	fleetv1 "glovebox/proto/glovebox/fleet/v1"
)

const (
	// replicaPatience is how long a host looks for a replica that answers, giving each replicaTimeout.
	replicaPatience = time.Minute
	replicaTimeout  = 10 * time.Second
)

// NewReplicaServer returns what a replica serves to hosts.
func NewReplicaServer(s *store.Store, vault *secrets.Vault, keys Keys, logger hclog.Logger) *grpc.Server {
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(keys.ServerTLS(store.RoleAPI, store.RoleHost))),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second}))
	fleetv1.RegisterReplicaServiceServer(server, replicaService{store: s, vault: vault, logger: logger})
	return server
}

type replicaService struct {
	fleetv1.UnsafeReplicaServiceServer
	store  *store.Store
	vault  *secrets.Vault
	logger hclog.Logger
}

func (r replicaService) OpenSecret(ctx context.Context, req *fleetv1.OpenSecretRequest) (*fleetv1.OpenSecretResponse, error) {
	if has, err := r.store.HostHasTenant(ctx, req.HostId, req.Tenant); err != nil {
		return nil, step.Explain(err)
	} else if !has {
		r.logger.Warn("a host asked for a secret of a tenant that has no session there", "host", req.HostId, "tenant", req.Tenant)
		return nil, fault.NotAllowed.New("the host has no session of this tenant, and so gets none of its secrets")
	}
	value, err := r.vault.Value(ctx, req.Tenant, req.Name)
	return &fleetv1.OpenSecretResponse{Value: value}, step.Explain(err)
}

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
