package kubernetes_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"

	"glovebox/internal/must"
	"glovebox/test/harness"
)

const (
	// control is this machine's address among the nodes, and apiService the first of the Services.
	control, apiService = "10.98.0.1", "10.96.0.1"
	// patience is for one step on emulated nodes.
	patience = 20 * time.Minute
)

// cluster is a control plane in a sealed network, whose nodes are emulated machines.
type cluster struct {
	*harness.Host
	t     *testing.T
	tools string
	// One certificate serves Kubernetes and Glovebox.
	certificate, key string
}

func newCluster(t *testing.T, h *harness.Host) *cluster {
	c := &cluster{Host: h, t: t, tools: harness.LongFile(t, "fleet/kubernetes/bin")}
	c.makeCertificate()
	token := rand.Text()
	c.Env = append(c.Env, "SSL_CERT_FILE="+c.certificate, "KUBECONFIG="+c.WriteFile("kubeconfig", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "c",
		"clusters": [{"name": "c", "cluster": {"server": "https://%s:6443", "certificate-authority-data": %q}}],
		"users": [{"name": "c", "user": {"token": %q}}], "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}]}`,
		control, base64.StdEncoding.EncodeToString(must.Get(os.ReadFile(c.certificate))(t)), token)))
	c.WriteFile("tokens", token+",admin,admin,system:masters\n")
	must.Do(t, c.Net.OnHost(c.makeNetwork))
	c.daemon("etcd", "--data-dir=etcd --unsafe-no-fsync")
	c.daemon("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379 --advertise-address="+control+" --service-cluster-ip-range=10.96.0.0/24 --allow-privileged "+
		"--tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens --authorization-mode=RBAC --kubelet-preferred-address-types=InternalIP "+
		"--service-account-key-file=tls.key --service-account-signing-key-file=tls.key --service-account-issuer=https://kubernetes.test")
	c.await("the API server", "get", "--raw=/readyz")
	const controller = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0"
	c.daemon("kube-controller-manager", controller+" --root-ca-file=tls.crt --node-monitor-grace-period=10m")
	c.daemon("kube-scheduler", controller)
	c.startNodes()
	return c
}

func nodeAddress(n int) string { return fmt.Sprint(control, n) }

// makeNetwork joins the nodes' TAPs in a bridge, where every name is the control plane's address.
func (c *cluster) makeNetwork() error {
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "nodes"}}
	address, _ := netlink.ParseAddr(control + "/24")
	err := errors.Join(netlink.LinkAdd(bridge), netlink.AddrAdd(bridge, address), netlink.LinkSetUp(bridge))
	for n := 1; n <= nodes; n++ {
		tap := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: fmt.Sprint("node", n)}, Mode: netlink.TUNTAP_MODE_TAP}
		_, pods, _ := net.ParseCIDR(fmt.Sprintf("10.244.%d.0/24", n))
		err = errors.Join(err, netlink.LinkAdd(tap), netlink.LinkSetMaster(tap, bridge), netlink.LinkSetUp(tap),
			netlink.RouteAdd(&netlink.Route{Dst: pods, Gw: net.ParseIP(nodeAddress(n))}))
	}
	conn, listenErr := net.ListenPacket("udp", control+":53")
	if err := errors.Join(err, listenErr); err != nil {
		return err
	}
	c.t.Cleanup(func() { conn.Close() })
	go dns.ActivateAndServe(nil, conn, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) { //nolint:errcheck // it ends with the test
		reply := new(dns.Msg).SetReply(query)
		if q := query.Question[0]; q.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.ParseIP(control)}}
		}
		_ = w.WriteMsg(reply)
	}))
	return nil
}

func (c *cluster) makeCertificate() {
	key := must.Get(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(c.t)
	self := &x509.Certificate{NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true}
	for _, address := range []string{control, apiService, nodeAddress(1), nodeAddress(2)} {
		self.IPAddresses = append(self.IPAddresses, net.ParseIP(address))
	}
	save := func(name, kind string, der []byte) string {
		return c.WriteFile(name, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	c.certificate = save("tls.crt", "CERTIFICATE", must.Get(x509.CreateCertificate(rand.Reader, self, self, key.Public(), key))(c.t))
	c.key = save("tls.key", "EC PRIVATE KEY", must.Get(x509.MarshalECPrivateKey(key))(c.t))
}

// daemon starts a part of the control plane.
func (c *cluster) daemon(name, args string) {
	c.logged(name, filepath.Join(c.tools, name), strings.Fields(args)...)
}

// logged starts a program, the end of whose output is shown if the test fails.
func (c *cluster) logged(name, program string, args ...string) {
	log := must.Get(os.Create(filepath.Join(c.Dir, name+".log")))(c.t)
	cmd := c.Program(program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	c.StartCmd(cmd)
	c.t.Cleanup(func() {
		if text, _ := os.ReadFile(log.Name()); c.t.Failed() {
			c.t.Logf("%s:\n%s", name, text[max(0, len(text)-3000):])
		}
		log.Close()
	})
}

// finish waits for longer than the harness would.
func (c *cluster) finish(p *harness.Process) harness.Result {
	c.t.Helper()
	select {
	case <-p.Done():
	case <-time.After(patience):
		c.t.Fatalf("%q did not end:\n%s%s", p.Cmd.Args, p.Stdout(), p.Stderr())
	}
	return p.Wait()
}

func (c *cluster) try(tool string, args ...string) harness.Result {
	c.t.Helper()
	return c.finish(c.StartCmd(c.Program(filepath.Join(c.tools, tool), args...)))
}

func (c *cluster) output(r harness.Result) string {
	c.t.Helper()
	if r.Code != 0 {
		c.t.Fatal(r)
	}
	return strings.TrimSpace(r.Stdout)
}

func (c *cluster) kubectl(args ...string) string {
	c.t.Helper()
	return c.output(c.try("kubectl", args...))
}

func (c *cluster) glovebox(args ...string) string {
	c.t.Helper()
	return c.output(c.finish(c.Start(args...)))
}

func (c *cluster) eventually(what string, done func() bool) {
	c.t.Helper()
	for start := time.Now(); !done(); time.Sleep(5 * time.Second) {
		if time.Since(start) > patience {
			c.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// await runs kubectl until it succeeds.
func (c *cluster) await(what string, args ...string) {
	c.t.Helper()
	c.eventually(what, func() bool { return c.try("kubectl", args...).Code == 0 })
}
