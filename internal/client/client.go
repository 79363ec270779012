// Package client wraps glovebox.v1 for programs: processes with ordinary
// streams, files as readers and writers, and events that carry on through a
// restart of the daemon.
package client

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/internal/wait"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// chunkSize is the most data in one message.
	chunkSize = 256 << 10
	// reconnectTimeout is how long a daemon may be away.
	reconnectTimeout = 2 * time.Minute
)

// Client holds the services of one connection.
type Client struct {
	Sessions  v1.SessionServiceClient
	Snapshots v1.SnapshotServiceClient
	Links     v1.LinkServiceClient
	Processes v1.ProcessServiceClient
	Files     v1.FileServiceClient
	Events    v1.EventServiceClient
	Agent     v1.AgentServiceClient
	Approvals v1.ApprovalServiceClient
	Images    v1.ImageServiceClient
	Tenants   v1.TenantServiceClient
	Keys      v1.KeyServiceClient
	Secrets   v1.SecretServiceClient
	Webhooks  v1.WebhookServiceClient
	Server    v1.ServerServiceClient
	Hosts     v1.HostServiceClient

	conn Conn
}

// Conn is what a Client needs of a *grpc.ClientConn.
type Conn interface {
	grpc.ClientConnInterface
	ResetConnectBackoff()
}

// New wraps a connection, which the caller closes.
func New(conn Conn) *Client {
	return &Client{
		Sessions:  v1.NewSessionServiceClient(conn),
		Snapshots: v1.NewSnapshotServiceClient(conn),
		Links:     v1.NewLinkServiceClient(conn),
		Processes: v1.NewProcessServiceClient(conn),
		Files:     v1.NewFileServiceClient(conn),
		Events:    v1.NewEventServiceClient(conn),
		Agent:     v1.NewAgentServiceClient(conn),
		Approvals: v1.NewApprovalServiceClient(conn),
		Images:    v1.NewImageServiceClient(conn),
		Tenants:   v1.NewTenantServiceClient(conn),
		Keys:      v1.NewKeyServiceClient(conn),
		Secrets:   v1.NewSecretServiceClient(conn),
		Webhooks:  v1.NewWebhookServiceClient(conn),
		Server:    v1.NewServerServiceClient(conn),
		Hosts:     v1.NewHostServiceClient(conn),
		conn:      conn,
	}
}

// Retry repeats a repeatable call while the daemon is away.
func (c *Client) Retry(ctx context.Context, call func() error) error {
	return c.retryStream(ctx, func(func()) error { return call() })
}

// retryStream is Retry for a stream, which calls progress to start the timeout again.
func (c *Client) retryStream(ctx context.Context, call func(progress func()) error) error {
	var awaySince time.Time
	for {
		err := call(func() { awaySince = time.Time{} })
		if status.Code(err) != codes.Unavailable {
			return err
		}
		if awaySince.IsZero() {
			awaySince = time.Now()
		}
		away := time.Since(awaySince)
		if away > reconnectTimeout {
			return err
		}
		if wait.Sleep(ctx, min(20*time.Millisecond+away/4, time.Second)) != nil {
			return err
		}
		c.conn.ResetConnectBackoff()
	}
}
