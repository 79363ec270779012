package fleet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	grpcpeer "google.golang.org/grpc/peer"

	"glovebox/daemon/fault"
	"glovebox/daemon/secrets"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
	"glovebox/internal/client"
	"glovebox/proto/filetar"
	fleetv1 "glovebox/proto/glovebox/fleet/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// NewReplicaID returns one that sorts after those of earlier replicas, as far as their clocks agree.
func NewReplicaID() string {
	return fmt.Sprintf("api-%012x%.8s", time.Now().UnixMilli(), strings.ToLower(rand.Text()))
}

// Around returns the ids before and after one, in order, of the members that are ready.
func (d *Directory) Around(ctx context.Context, id string) (before, after []string, _ error) {
	members, err := d.Members(ctx)
	var ids []string
	for _, m := range members {
		if m.State == v1.HostState_HOST_STATE_READY && m.Id != id {
			ids = append(ids, m.Id)
		}
	}
	slices.Sort(ids)
	i, _ := slices.BinarySearch(ids, id)
	return ids[:i], ids[i:], err
}

// Replica is what a replica serves to the other members.
type Replica struct {
	fleetv1.UnsafeReplicaServiceServer
	Store *store.Store
	Vault *secrets.Vault
	// DialFront connects to the listener for relayed requests.
	DialFront func() (net.Conn, error)
	Logger    hclog.Logger
}

// NewServer returns its server.
func (r Replica) NewServer(keys Keys) *grpc.Server {
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(keys.ServerTLS(store.RoleAPI, store.RoleHost, store.RoleAPI))),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second}))
	fleetv1.RegisterReplicaServiceServer(server, r)
	return server
}

func needRole(ctx context.Context, role store.Role) error {
	if from, _ := grpcpeer.FromContext(ctx); PeerRole(from.AuthInfo.(credentials.TLSInfo).State) != role {
		return fault.NotAllowed.New("only the role %s may call this", role)
	}
	return nil
}

// OpenSecret implements the service.
func (r Replica) OpenSecret(ctx context.Context, req *fleetv1.OpenSecretRequest) (*fleetv1.OpenSecretResponse, error) {
	if err := needRole(ctx, store.RoleHost); err != nil {
		return nil, err
	}
	if has, err := r.Store.HostHasTenant(ctx, req.HostId, req.Tenant); err != nil {
		return nil, step.Explain(err)
	} else if !has {
		r.Logger.Warn("a host asked for a secret of a tenant that has no session there", "host", req.HostId, "tenant", req.Tenant)
		return nil, fault.NotAllowed.New("the host has no session of this tenant, and so gets none of its secrets")
	}
	value, err := r.Vault.Value(ctx, req.Tenant, req.Name)
	return &fleetv1.OpenSecretResponse{Value: value}, step.Explain(err)
}

// Relay implements the service.
func (r Replica) Relay(stream grpc.BidiStreamingServer[fleetv1.RelayRequest, fleetv1.RelayResponse]) error {
	if err := needRole(stream.Context(), store.RoleAPI); err != nil {
		return err
	}
	front, err := r.DialFront()
	if err != nil {
		return err
	}
	defer front.Close()
	go func() {
		defer front.Close()
		_, _ = io.Copy(front, &filetar.Receiver{Next: func() ([]byte, error) {
			m, err := stream.Recv()
			return m.GetData(), err
		}})
	}()
	_, err = io.Copy(client.StreamWriter(func(data []byte) error { return stream.Send(&fleetv1.RelayResponse{Data: data}) }), front)
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}
