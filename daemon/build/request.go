package build

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/fault"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	defaultVCPUs   = 2
	defaultMemory  = 2 << 30
	defaultDisk    = 16 << 30
	defaultTimeout = time.Hour
	maxTimeout     = 12 * time.Hour
	// abandonedAfter ends a builder whose daemon was killed.
	abandonedAfter = 5 * time.Minute

	maxDockerfile = 1 << 20
	maxArgsBytes  = 64 << 10
	maxSecrets    = 64
)

// MaxSecret is BuildKit's limit on a secret's bytes.
const MaxSecret = 500 << 10

var plainName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$`)

// Check refuses a request that no builder could serve.
func Check(req *v1.Build) error {
	switch timeout := req.GetTimeout().AsDuration(); {
	case req.GetName() == "":
		return fault.Invalid.New("a build needs a name for the image, in its first message")
	case strings.TrimSpace(req.Dockerfile) == "" || len(req.Dockerfile) > maxDockerfile:
		return fault.Invalid.New("the Dockerfile is empty, or larger than %d MiB", maxDockerfile>>20)
	case req.Target != "" && !plainName.MatchString(req.Target):
		return fault.Invalid.New("%.200q cannot be the name of a stage", req.Target)
	case timeout < 0 || timeout > maxTimeout:
		return fault.Invalid.New("a build may take at most %s", maxTimeout)
	case len(req.Secrets) > maxSecrets:
		return fault.Invalid.New("a build takes at most %d secrets", maxSecrets)
	}
	for id, value := range req.Secrets {
		if !plainName.MatchString(id) || len(value) > MaxSecret {
			return fault.Invalid.New("secret %.64q: an id takes up to 128 letters, digits and \"_.-\", and a value up to %d KiB", id, MaxSecret>>10)
		}
	}
	total := 0
	for name, value := range req.Args {
		if total += len(name) + len(value); name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0) || total > maxArgsBytes {
			return fault.Invalid.New("build argument %.64q: a name cannot be empty or hold \"=\", nothing can hold NUL, and all take at most %d KiB", name, maxArgsBytes>>10)
		}
	}
	return nil
}

// Timeout is how long a build may take.
func Timeout(req *v1.Build) time.Duration { return cmp.Or(req.Timeout.AsDuration(), defaultTimeout) }

func builderSpec(req *v1.Build, imageDigest string, emulated bool) *v1.SessionSpec {
	vcpus := uint32(defaultVCPUs)
	if emulated {
		vcpus = 1 // They would share one thread.
	}
	return &v1.SessionSpec{
		Image: imageDigest, Policy: req.Policy, ApprovalTimeout: req.ApprovalTimeout, Labels: map[string]string{"glovebox.build": req.Name},
		Vcpus: cmp.Or(req.Vcpus, vcpus), MemoryBytes: cmp.Or(req.MemoryBytes, defaultMemory), DiskBytes: cmp.Or(req.DiskBytes, defaultDisk),
		Lifetime: durationpb.New(Timeout(req)), IdleTimeout: durationpb.New(abandonedAfter),
	}
}

// options are those of `docker buildx build` that decide which images it needs.
func options(req *v1.Build) (all []string) {
	for _, name := range slices.Sorted(maps.Keys(req.Args)) {
		all = append(all, "--build-arg="+name+"="+req.Args[name])
	}
	if req.Target != "" {
		all = append(all, "--target="+req.Target)
	}
	return all
}

var directive = regexp.MustCompile(`(?i)^[ \t]*#[ \t]*(syntax|escape|check)[ \t]*=`)

// withoutSyntax takes out the directive that would have BuildKit pull another parser. The
// other directives must stay in one run at the top, and every step keeps its line.
func withoutSyntax(dockerfile string) string {
	var kept, dropped strings.Builder
	rest := strings.TrimPrefix(dockerfile, "\uFEFF")
	for match := directive.FindStringSubmatch(rest); match != nil; match = directive.FindStringSubmatch(rest) {
		var line string
		if line, rest, _ = strings.Cut(rest, "\n"); strings.EqualFold(match[1], "syntax") {
			dropped.WriteString("\n")
		} else {
			kept.WriteString(line + "\n")
		}
	}
	return kept.String() + dropped.String() + rest
}
