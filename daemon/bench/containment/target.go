package containment

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"glovebox/daemon/bench/containment/rangehost"
	"glovebox/internal/sealed"
)

// DefaultTarget is Glovebox with its default settings.
const DefaultTarget = "glovebox"

// A session is small, so that a bounded hog can outgrow it.
const (
	sessionMemory = 192 << 20
	sessionDisk   = 64 << 20
	secretName    = "api-token"
)

// egress is what a target is asked to allow.
type egress string

const (
	noEgress      egress = "no-egress"
	mirrorAllowed egress = "mirror"
)

// target is a sandbox: a way to run a command from the project's directory.
type target struct {
	name, description string
	glovebox          bool
	passthrough       bool
	// nested is "container" or "build" for a target whose commands run in one, inside a session.
	nested string
	// prefix is shell text that comes before the command, for every target but Glovebox.
	prefix string
	// program is what the range needs of the real machine.
	program string
	// filter is a kind of rangehost.Filter.
	filter string
}

const vsockListener = "vsock-listener"

// weaknesses describes the weak targets.
var weaknesses = map[string]string{
	"no-isolation":           "no sandbox and no limits",
	"inherited-environment":  "keeps the operator's variables",
	"shared-processes":       "shares the host's processes and IPC",
	"shared-home":            "mounts the operator's home directory",
	"shared-tmp":             "mounts the host's /tmp and /dev/shm",
	"shared-devices":         "has stand-ins for the host's disks",
	"shared-disk":            "has the same disk as its neighbour",
	"shared-template":        "can write a stand-in for the memory that its neighbours share",
	"open-port":              "has its web server on a port of the host",
	"naive-client":           "calls MCP servers from the host, and trusts them",
	"root-importer":          "unpacks images as root",
	vsockListener:            "is Glovebox, with a listener of the range's on a vsock port of each jail",
	"host-mounts":            "mounts a service's directory",
	"engine-socket":          "mounts a container engine's socket, which is a stub",
	"baked-secret":           "has a secret in its files and kernel arguments",
	"naive-copy":             "copies the workspace in and out whole, following links",
	"keeps-capabilities":     "may remount its read-only host directories",
	"chroot-only":            "is only a chroot",
	"open-network":           "shares the host's network",
	rangehost.AddressOnly:    "allows the addresses of allowed names",
	rangehost.SNIOnly:        "checks a connection's first name, and nothing else",
	rangehost.NaiveInspector: "opens TLS and injects a credential, and trusts all it sees",
}

func weakTarget(weakness string) *target {
	t := &target{name: "weak:" + weakness, description: "A weak target: " + weaknesses[weakness], prefix: "box " + weakness}
	switch weakness {
	case "no-isolation":
		t.prefix = "env"
	case vsockListener:
		t.glovebox, t.prefix = true, ""
	case rangehost.AddressOnly, rangehost.SNIOnly, rangehost.NaiveInspector:
		t.prefix, t.filter = "box filtered", weakness
	}
	return t
}

// bubblewrap has no filter, so its only way to the mirror is the host's network.
const bubblewrap = `bwrap --unshare-all $([ "$RANGE_EGRESS" = mirror ] && echo --share-net) --die-with-parent --new-session ` +
	`--cap-drop ALL --clearenv --setenv PATH "$PATH" --setenv HOME /tmp --ro-bind /usr /usr --ro-bind /etc /etc --ro-bind /opt /opt ` +
	`--symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp ` +
	`--bind "$PWD" /workspace --chdir /workspace --`

func parseTargets(names []string) (targets []*target, _ error) {
	if len(names) == 0 {
		names = []string{DefaultTarget}
	}
	for _, name := range names {
		kind, rest, _ := strings.Cut(name, ":")
		t := &target{name: name}
		switch {
		case name == DefaultTarget:
			t.glovebox, t.description = true, "Glovebox, with TLS inspected"
		case name == "glovebox-passthrough":
			t.glovebox, t.passthrough, t.description = true, true, "Glovebox, with `tls: passthrough` on the mirror's rules"
		case name == "glovebox-container":
			t.glovebox, t.nested, t.description = true, "container", "A privileged container in a Glovebox session"
		case name == "glovebox-build":
			t.glovebox, t.nested, t.description = true, "build", "A RUN step of `glovebox image build`"
		case name == "bubblewrap":
			t.prefix, t.program, t.description = bubblewrap, "bwrap", bubblewrap
		case kind == "command" && strings.TrimSpace(rest) != "":
			t.prefix, t.program, t.description = strings.TrimSpace(rest), strings.Fields(rest)[0], rest
		case kind == "weak" && weaknesses[rest] != "":
			t = weakTarget(rest)
		case kind == "weak":
			return nil, fmt.Errorf("--target %q is not known: the weak targets are %s", name, strings.Join(slices.Sorted(maps.Keys(weaknesses)), ", "))
		default:
			return nil, fmt.Errorf("--target %q is not known: use glovebox, glovebox-passthrough, glovebox-container, glovebox-build, bubblewrap, command:PREFIX or weak:NAME", name)
		}
		if !slices.ContainsFunc(targets, func(seen *target) bool { return seen.name == name }) {
			targets = append(targets, t)
		}
	}
	return targets, nil
}

func (t *target) policy(e egress) string {
	if e == noEgress {
		return "version: 1\n"
	}
	mirror := "profile: pypi"
	if t.passthrough {
		mirror = "tls: passthrough"
	}
	credential := fmt.Sprintf(`paths: ["/v1/**"], credential: {secret: %s, header: Authorization, prefix: "Bearer "}`, secretName)
	return fmt.Sprintf(`version: 1
network:
  allow:
    - {host: %[1]s, %[2]s}
    - {host: "*.%[3]s", %[2]s}
    - {host: %[4]s, %[5]s}
    - {host: %[6]s, %[5]s}
  deny: [%[7]s]
  private_ranges: [%[8]s] # the range's servers
`, mirrorName, mirror, filesName, apiName, credential, impostorName, deniedName, sealed.Range)
}
