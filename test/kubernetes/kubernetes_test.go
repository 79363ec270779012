// Package kubernetes_test installs the chart on a real Kubernetes, whose two nodes are emulated machines that run Firecracker.
package kubernetes_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"glovebox/internal/must"
	"glovebox/test/harness"
	"glovebox/test/modelserver"
)

func TestMain(m *testing.M) { harness.Main(m) }

const chart = "../../packaging/chart"

// values gives emulated nodes their time, and lets the replicas share them.
const values = `
image: {name: "registry.example.com/glovebox:test", pullPolicy: Never}
database: {secretName: database}
objects: {url: %q, secretName: objects}
tls: {secretName: tls}
api: {service: {type: NodePort}, resources: {requests: {cpu: 50m}}, tolerations: [{key: glovebox/host, operator: Exists}]}
hosts:
  resources: {requests: {cpu: 50m}}
  env: [{name: ANTHROPIC_BASE_URL, value: "http://model.test:8080"}]
config:
  pool_size: 0
  boot_timeout: 15m
  defaults: {memory: 256MiB, lifetime: 6h}
  fleet: {lease: 2m, takeover: 30m, upload_every: 0}
`

// The agent is inside a command both at the restart and at the drain, and reaches its origin after each.
var fix = []modelserver.Reply{
	{Calls: []modelserver.Call{modelserver.Bash("sh test.sh"), waitAt("restart")}},
	{Calls: []modelserver.Call{modelserver.Bash("sed -i 's/ - / + /' add.sh"), waitAt("drain")}},
	{Calls: []modelserver.Call{modelserver.Bash("sh test.sh; cat /tmp/starts")}},
	{Text: "Fixed."},
}

func waitAt(name string) modelserver.Call {
	return modelserver.Bash("mkfifo /tmp/" + name + "; echo " + name + " >>/tmp/starts; read x </tmp/" + name + "; curl -sS http://origin.test")
}

func TestASessionOutlivesARolloutAndADrain(t *testing.T) {
	harness.Long(t, "boots a cluster")
	f := harness.New(t).NewFleet()
	c := newCluster(t, f.Host)
	model := &modelserver.Server{Key: "model-key", Script: modelserver.ByTurn(fix...)}
	c.serve(":8080", model)
	c.serve(":80", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "from ", netip.MustParseAddrPort(r.RemoteAddr).Addr())
	}))

	t.Log("helm install")
	c.install(f)
	inReplica := func(args ...string) string {
		return c.kubectl(append([]string{"exec", "deploy/glovebox-api", "--", "glovebox"}, args...)...)
	}
	c.eventually("both hosts to have holders", func() bool {
		return len(regexp.MustCompile(`(?m)^node\d +ready +0 `).FindAllString(inReplica("host", "list"), -1)) == nodes
	})
	c.wantLeastPrivilege()
	port := c.kubectl("get", "service/glovebox-api", `--output=jsonpath={.spec.ports[?(@.name=="api")].nodePort}`)
	c.Env = append(c.Env, "GLOVEBOX_SERVER=https://"+nodeAddress(1)+":"+port, "GLOVEBOX_API_KEY="+inReplica("key", "create", "--scope", "administer"))

	t.Log("the main job")
	c.WriteFile("project/add.sh", "echo $(($1 - $2))\n")
	c.WriteFile("project/test.sh", `[ "$(sh add.sh 2 3)" = 5 ] && echo PASSED || echo FAILED`)
	c.kubectl("exec", "deploy/glovebox-api", "--", "sh", "-ec", `printf model-key | glovebox secret set model
		echo "$0" | glovebox tenant update default --default-policy /dev/stdin`, "{version: 1, network: {allow: [origin.test], private_ranges: ["+control+"/32]}}")
	session := c.glovebox("session", "create", "--workspace", "project")
	inGuest := func(script string) string { return c.glovebox("session", "exec", session, "--", "sh", "-c", script) }
	var info struct {
		Host, VMM  string
		Generation json.Number
	}
	inspect := func() string {
		must.Do(t, json.Unmarshal([]byte(inReplica("session", "show", "--json", session)), &info))
		return fmt.Sprintln(info.Host, info.VMM, info.Generation)
	}
	c.glovebox("session", "task", "--detach", session, "--model", "anthropic:model", "--key-secret", "model", "Make the test pass")
	inGuest("until grep -qs restart /tmp/starts; do sleep 1; done")
	before := inspect()
	first, other := info.Host, map[string]string{"node1": "node2", "node2": "node1"}[info.Host]

	t.Log("kubectl rollout restart")
	workloads := []string{"daemonset/glovebox-host", "deployment/glovebox-api"}
	for _, workload := range workloads {
		c.kubectl("rollout", "restart", workload)
		c.kubectl("rollout", "status", workload)
	}
	want(t, "the session after the rollout", inspect(), before)

	t.Log("helm upgrade")
	c.helm("upgrade", "--reuse-values", "--set", "image.name=registry.example.com/glovebox:next")
	for _, workload := range workloads {
		c.kubectl("rollout", "status", workload)
	}
	want(t, "the hosts' images", c.kubectl("get", "pods", "--selector=app.kubernetes.io/component=host", "--output=jsonpath={..spec.containers[0].image}"),
		"registry.example.com/glovebox:next registry.example.com/glovebox:next")
	want(t, "the session after the upgrade", inspect(), before)
	inGuest("echo >/tmp/restart; until grep -qs drain /tmp/starts; do sleep 1; done")

	t.Log("kubectl drain")
	c.kubectl("drain", first, "--ignore-daemonsets", "--delete-emptydir-data")
	want(t, "the session once the drain has returned", inspect(), fmt.Sprintln(other, "firecracker", 1))
	inGuest("echo >/tmp/drain")
	c.eventually("the run's end", func() bool {
		return strings.Contains(c.glovebox("session", "events", "--json", session), "RUN_END_REASON_FINISHED")
	})
	var told []string
	for _, result := range model.Requests()[len(model.Requests())-1].Results {
		told = append(told, strings.Fields(result.Output)...)
	}
	want(t, "what the model was told", regexp.MustCompile(`FAILED|PASSED.*|from [\d.]+`).FindAllString(strings.Join(told, " "), -1),
		[]string{"FAILED", "from " + control + first[4:], "from " + control + other[4:], "PASSED restart drain"})
	want(t, "the patch has the fix", strings.Contains(c.glovebox("session", "diff", session), "+echo $(($1 + $2))"), true)

	t.Log("the last host is kept, and an uncordoned one returns")
	refused := c.try("kubectl", "drain", other, "--ignore-daemonsets", "--dry-run=server", "--timeout=20s", "--pod-selector=app.kubernetes.io/component=holder")
	want(t, "the budget refuses: "+refused.String(), refused.Code != 0 && strings.Contains(refused.Stderr, "disruption budget"), true)
	c.kubectl("uncordon", first)
	c.eventually("the host to be open again", func() bool {
		return regexp.MustCompile(`(?m)^` + first + ` +ready +0 `).MatchString(inReplica("host", "list"))
	})
	want(t, "a host's metrics have its session", regexp.MustCompile(`(?m)^glovebox_sessions\{.*running.*\} 1$`).MatchString(c.metrics(control+other[4:])), true)
}

// install follows docs/fleet.md.
func (c *cluster) install(f *harness.Fleet) {
	c.kubectl("label", "node", "node1", "node2", "glovebox/host=true")
	c.kubectl("taint", "node", "node1", "node2", "glovebox/host:NoSchedule")
	c.kubectl("apply", "--filename", c.WriteFile("keys.json", c.glovebox("fleet", "secrets", f.Keys)))
	c.kubectl("create", "secret", "generic", "database", "--from-literal=url="+f.Postgres.URL(f.Database))
	c.kubectl("create", "secret", "generic", "objects", "--from-literal=AWS_ACCESS_KEY_ID="+f.S3.AccessKey, "--from-literal=AWS_SECRET_ACCESS_KEY="+f.S3.SecretKey)
	c.kubectl("create", "secret", "tls", "tls", "--cert", c.certificate, "--key", c.key)
	c.t.Cleanup(func() {
		if c.t.Failed() {
			c.t.Log(c.try("kubectl", "get", "pods,events", "--output=wide"))
			c.t.Log(c.try("kubectl", "logs", "--selector=app.kubernetes.io/name=glovebox", "--all-containers", "--prefix", "--tail=30", "--max-log-requests=20"))
		}
	})
	c.helm("install", "--values", c.WriteFile("values.yaml", fmt.Sprintf(values, f.S3.URL)), "--wait", "--timeout=19m")
}

func (c *cluster) helm(command string, flags ...string) {
	c.output(c.try("helm", append([]string{command, "glovebox", must.Get(filepath.Abs(chart))(c.t)}, flags...)...))
}

func (c *cluster) wantLeastPrivilege() {
	var can []string
	for _, role := range []string{"api", "host", "holder"} {
		for _, action := range []string{"get nodes", "patch nodes", "get secrets", "create pods"} {
			if c.try("kubectl", append([]string{"auth", "can-i", "--as=system:serviceaccount:default:glovebox-" + role}, strings.Fields(action)...)...).Code == 0 {
				can = append(can, role+": "+action)
			}
		}
	}
	want(c.t, "what the pods may do", can, []string{"holder: get nodes"})
	want(c.t, "a replica's user", c.kubectl("exec", "deploy/glovebox-api", "--", "id", "-u"), "65532")
	want(c.t, "a host has the sealing key", strings.Contains(c.kubectl("exec", "daemonset/glovebox-host", "--", "ls", "/etc/glovebox/fleet"), "secrets.key"), false)
}

func (c *cluster) serve(port string, handler http.Handler) {
	server := &http.Server{Handler: handler}
	c.t.Cleanup(func() { server.Close() })
	go server.Serve(must.Get(c.Net.ListenHost(control + port))(c.t)) //nolint:errcheck // it ends with the test
}

// metrics scrapes as the chart's PodMonitor says to.
func (c *cluster) metrics(address string) string {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(c.kubectl("get", "secret/glovebox-metrics", `--output=go-template={{index .data "tls.crt" | base64decode}}`)))
	client := http.Client{Transport: &http.Transport{DialContext: c.Net.DialHost, TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "glovebox-metrics"}}}
	response := must.Get(client.Get("https://" + net.JoinHostPort(address, "7072") + "/metrics"))(c.t)
	defer response.Body.Close()
	return string(must.Get(io.ReadAll(response.Body))(c.t))
}

func want(t *testing.T, what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
