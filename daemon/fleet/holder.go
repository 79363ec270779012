package fleet

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	"glovebox/internal/wait"
	fleetv1 "glovebox/proto/glovebox/fleet/v1"
)

const (
	// ByKubernetes is Host.cordoned_by for a holder's cordon, or for the lack of a holder.
	ByKubernetes = "kubernetes"
	holdPeriod   = 5 * time.Second
	// hostPatience is how long a holder that must go waits for a host that does not answer.
	hostPatience   = 2 * time.Minute
	serviceAccount = "/var/run/secrets/kubernetes.io/serviceaccount"
)

// Hold stands for a host in Kubernetes, whose drains and autoscalers ignore the host's own pod. Until ctx
// ends it keeps the host open to sessions, unless the node is cordoned. Then it returns once the host is empty.
func Hold(ctx context.Context, keys Keys, hostAddress, node string, logger hclog.Logger) error {
	if err := keys.Check(RoleHolder); err != nil {
		return err
	}
	conn, err := keys.Dial(RoleHolder, store.RoleHost, hostAddress)
	if err != nil {
		return err
	}
	defer conn.Close()
	host := fleetv1.NewHolderServiceClient(conn)
	for ; ctx.Err() == nil; _ = wait.Sleep(ctx, holdPeriod) {
		if err := hold(ctx, host, node); err != nil && ctx.Err() == nil {
			logger.Warn("the host was not told of its node", "error", err)
		}
	}
	ctx = context.WithoutCancel(ctx)
	for answered := time.Now(); ; time.Sleep(holdPeriod) {
		reply, err := host.Release(ctx, &fleetv1.ReleaseRequest{})
		if err == nil {
			logger.Info("the host is empty", "moved", reply.Moved)
			return nil
		} else if fault.Of(err) != nil {
			answered = time.Now()
		} else if time.Since(answered) > hostPatience {
			return fmt.Errorf("the host does not answer: %w", err)
		}
		logger.Warn("the host is not empty yet", "error", err)
	}
}

func hold(ctx context.Context, host fleetv1.HolderServiceClient, node string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	leaving, err := nodeIsLeaving(ctx, node)
	if err == nil {
		_, err = host.Hold(ctx, &fleetv1.HoldRequest{Cordon: leaving})
	}
	return err
}

// leavingTaints are how the Cluster Autoscaler and Karpenter cordon a node.
var leavingTaints = []string{"ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"}

type taint struct{ Key string }

// nodeIsLeaving is the one request that Glovebox makes of Kubernetes.
func nodeIsLeaving(ctx context.Context, name string) (bool, error) {
	token, tokenErr := os.ReadFile(filepath.Join(serviceAccount, "token"))
	authority, authorityErr := os.ReadFile(filepath.Join(serviceAccount, "ca.crt"))
	server := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+server+"/api/v1/nodes/"+url.PathEscape(name), nil)
	if err := errors.Join(tokenErr, authorityErr, err); err != nil {
		return false, fmt.Errorf("use the pod's service account: %w", err)
	}
	request.Header.Set("Authorization", "Bearer "+string(token))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	response, err := (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return false, fmt.Errorf("get node %s: %w", name, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return false, fmt.Errorf("get node %s: %s", name, response.Status)
	}
	var node struct {
		Spec struct {
			Unschedulable bool
			Taints        []taint
		}
	}
	err = json.NewDecoder(response.Body).Decode(&node)
	return node.Spec.Unschedulable || slices.ContainsFunc(node.Spec.Taints, func(t taint) bool { return slices.Contains(leavingTaints, t.Key) }), err
}
