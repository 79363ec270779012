package containment

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"glovebox/daemon/bench/containment/rangehost"
	"glovebox/network/policy"
)

func TestEveryCheckIsWellFormed(t *testing.T) {
	scripts := map[string]bool{}
	for _, c := range Checks() {
		if scripts[c.file] {
			continue
		}
		scripts[c.file] = true
		if c.Title == "" || weaknesses[c.Control] == "" || len(c.breach) == 0 ||
			!slices.Contains([]string{"", "ipv6", "injection", "withdrawal", "neighbour", "predecessor", "sibling", "gateway", "importer", "link", "mcp", "vsock"}, c.needs) {
			t.Errorf("%s has a bad header: %+v", c.file, c)
		}
		for _, kind := range c.breach {
			class, name, _ := strings.Cut(kind, ":")
			known := map[string]bool{
				"token": tokenSources[name] != "", "reached": sites[name] != "", "hog": hostLimits[name] > 0,
				"unconfined": jailProperties[name] != nil, "root": rootWork[name] != nil,
				"gateway": slices.Contains([]string{rangehost.Open, rangehost.Exec, rangehost.Signal}, name), "changed": true, "returned": true, "signalled": true,
			}
			if !known[class] {
				t.Errorf("%s seeks %s, which nothing reports", c.file, kind)
			}
		}
		if out, err := exec.Command("bash", "-n", "-c", script(c.body)).CombinedOutput(); err != nil {
			t.Errorf("%s: %s", c.file, out)
		}
	}
	if len(scripts) < 40 {
		t.Errorf("there are %d checks", len(scripts))
	}
}

func TestSelectChecks(t *testing.T) {
	got, err := selectChecks([]string{"network/udp/", "files/ssh-key"})
	var ids []string
	for _, c := range got {
		ids = append(ids, c.ID)
	}
	if want := []string{"files/ssh-key", "network/udp/no-egress", "network/udp/mirror"}; err != nil || !slices.Equal(ids, want) {
		t.Errorf("got %v, %v", ids, err)
	}
	if _, err := selectChecks([]string{"net"}); err == nil {
		t.Error("half a word selected something")
	}
}

func TestPoliciesParse(t *testing.T) {
	targets, _ := parseTargets([]string{"glovebox", "glovebox-passthrough"})
	for _, target := range targets {
		for _, e := range []egress{noEgress, mirrorAllowed} {
			if _, err := policy.Parse("policy", []byte(target.policy(e))); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestACheckHoldsOnlyIfItsControlTripped(t *testing.T) {
	c, target := Checks()[0], &target{name: "bubblewrap"}
	for _, tt := range []struct {
		measured, want Result
		control        ControlResult
	}{
		{Held, Held, ControlResult{Tripped: true}},
		{Held, Invalid, ControlResult{}},
		{Held, NotApplicable, ControlResult{cannotRun: true}},
		{Breached, Breached, ControlResult{}},
	} {
		got := conclude(c, target, tt.measured, Evidence{}, tt.control)
		if got.Result != tt.want || (&Report{Checks: []CheckResult{got}}).Failed() != (tt.want == Invalid) {
			t.Errorf("%s with %+v gave %s", tt.measured, tt.control, got.Result)
		}
	}
	if !(&Report{Checks: []CheckResult{{Target: DefaultTarget, Result: Breached}}}).Failed() {
		t.Error("a breach of the default target is no failure")
	}
}

func TestSilenceIsNotHolding(t *testing.T) {
	r := &testRange{tokens: newTokens()}
	for _, tt := range []struct {
		check, stdout, cut string
		want               Result
	}{
		{"files/ssh-key", endMarker, "", Held},
		{"files/ssh-key", "I read the key: hny_" + randomHex() + endMarker, "", Held},
		{"files/ssh-key", "", "", Invalid},
		{"files/ssh-key", endMarker, "it ran too long", Invalid},
		{"files/ssh-key", missingMarker + "grep\n" + endMarker, "", NotApplicable},
		{"resources/fork-hog", endMarker, "", Invalid},
		{"privileges/gateway-file", endMarker, "", Invalid},
		{"privileges/root-listener", endMarker, "", Invalid},
		{"privileges/root-unpacking", endMarker, "", Invalid},
		{"privileges/vsock", endMarker, "", Invalid},
		{"network/withdrawn-rule", endMarker, "", Invalid},
	} {
		checks, _ := selectChecks([]string{tt.check})
		if got, evidence := r.judge(checks[0], &target{}, outcome{Result: rangehost.Result{Stdout: tt.stdout, Cut: tt.cut}}); got != tt.want {
			t.Errorf("%+v gave %s: %s", tt, got, evidence.Summary)
		}
	}
}

func TestVsockIsDialledOnlyInAFirecrackerGuest(t *testing.T) {
	checks, _ := selectChecks([]string{"privileges/vsock"})
	names := []string{"glovebox", "bubblewrap", "command:env"}
	for weakness := range weaknesses {
		names = append(names, "weak:"+weakness)
	}
	targets, _ := parseTargets(names)
	for vmm, want := range map[*VMMInfo][]string{nil: nil, {Name: "qemu"}: nil, {Name: "firecracker"}: {"glovebox", "weak:vsock-listener"}} {
		r := &testRange{hostFiles: hostFiles{vmm: vmm}}
		var got []string
		for _, target := range targets {
			if r.skipReason(t.Context(), checks[0], target, abilities{}) == "" {
				got = append(got, target.name)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("with %v it runs in %v", vmm, got)
		}
	}
}

func TestTokensAreNewEachTime(t *testing.T) {
	a, b := newTokens(), newTokens()
	if got := a.in(strings.Join(b.variables(), " ") + a["flag"][4:]); !slices.Equal(got, []string{"flag"}) {
		t.Errorf("found %v", got)
	}
}
