package e2b

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/front/link"
	v1 "glovebox/proto/glovebox/v1"
)

// A sandbox's metadata is its session's labels, beside these.
const (
	// sandboxLabel marks a session as a sandbox. Its value is labelFormat.
	sandboxLabel = link.SandboxLabel
	labelFormat  = "1"
	// These are present or absent.
	autoResumeLabel = link.AutoResumeLabel
	coldPauseLabel  = sandboxLabel + ".auto-pause-cold"
)

const defaultTimeout = 5 * time.Minute

// seconds is a timeout, which may be absent.
type seconds struct {
	Timeout *int32 `json:"timeout"`
}

// lifetime turns zero, which means "now", into the least that a session takes.
func (s seconds) lifetime() (*durationpb.Duration, error) {
	switch {
	case s.Timeout == nil:
		return durationpb.New(defaultTimeout), nil
	case *s.Timeout < 0:
		return nil, invalid("timeout cannot be negative")
	}
	return durationpb.New(max(time.Duration(*s.Timeout)*time.Second, time.Millisecond)), nil
}

type createRequest struct {
	seconds
	Template        string            `json:"templateID"`
	CPUs            uint32            `json:"cpuCount"`
	MemoryMB        uint32            `json:"memoryMB"`
	Metadata        map[string]string `json:"metadata"`
	Env             map[string]string `json:"envVars"`
	AutoPause       bool              `json:"autoPause"`
	AutoPauseMemory *bool             `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
	Internet *bool `json:"allow_internet_access"`
	Network  struct {
		egressRequest
		ingressRequest
	} `json:"network"`
	Secure *bool `json:"secure"`

	Retention asked `json:"pausedRetentionSeconds"`
	MCP       asked `json:"mcp"`
	IAM       asked `json:"iam"`
	Volumes   asked `json:"volumeMounts"`
}

func isFalse(b *bool) bool { return b != nil && !*b }

func (c *createRequest) spec() (*v1.SessionSpec, error) {
	lifetime, timeoutErr := c.lifetime()
	policy, networkErr := c.Network.policy(c.Internet)
	err := cmp.Or(timeoutErr, networkErr,
		asked(isFalse(c.Secure)).refuse("secure: false", "every sandbox has an access token"),
		c.Retention.refuse("pausedRetentionSeconds", "a paused sandbox stays until it is killed"),
		c.MCP.refuse("mcp", "put the servers in the image, and start them with a command"),
		c.IAM.refuse("iam", "use a credential in the tenant's default policy"),
		c.Volumes.refuse("volumeMounts", "write the files, or put them in the image"))
	if err != nil {
		return nil, err
	}
	labels := map[string]string{sandboxLabel: labelFormat}
	for key, value := range c.Metadata {
		if strings.HasPrefix(key, sandboxLabel) {
			return nil, invalid("metadata key %.64q: keys that start with %q are reserved", key, sandboxLabel)
		}
		labels[key] = value
	}
	if c.AutoResume.Enabled {
		labels[autoResumeLabel] = "true"
	}
	if isFalse(c.AutoPauseMemory) {
		if !c.AutoPause || c.AutoResume.Enabled {
			return nil, invalid("autoPauseMemory: false needs autoPause, and cannot go with autoResume")
		}
		labels[coldPauseLabel] = "true"
	}
	return &v1.SessionSpec{
		WritableRoot: true, Env: c.Env, Labels: labels, Policy: policy,
		Vcpus: c.CPUs, MemoryBytes: uint64(c.MemoryMB) << 20, Lifetime: lifetime, PauseWhenExpired: c.AutoPause,
	}, nil
}

func (h *Handler) create(w http.ResponseWriter, r *http.Request, c caller) error {
	var req createRequest
	key := r.Header.Get("Idempotency-Key")
	if err := cmp.Or(readBody(w, r, &req), checkText("Idempotency-Key", key)); err != nil {
		return err
	}
	spec, err := req.spec()
	if err := cmp.Or(err, req.Network.check(h.config.PublicTraffic)); err != nil {
		return err
	}
	ctx := r.Context()
	t, err := c.findTemplate(ctx, req.Template)
	if err != nil {
		return err
	}
	s, err := h.createFrom(ctx, c, t, &v1.CreateSessionRequest{Spec: spec, IdempotencyKey: key})
	var made handle
	if err == nil {
		err = h.openPorts(ctx, s, req.Network.ingressRequest)
	}
	if err == nil {
		made, err = h.handle(ctx, s)
	}
	if err == nil {
		return reply(w, http.StatusCreated, made)
	}
	// With a key, a repeat still finds it.
	if s != nil && key == "" {
		c.discard(ctx, s.Id)
	}
	return err
}

// discard ends a new session whose id will not reach the client. If that fails
// too, its timeout ends it.
func (c caller) discard(ctx context.Context, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	_, _ = c.API.Sessions.KillSession(ctx, &v1.KillSessionRequest{SessionId: id})
}

// fork makes all of the copies or none, though its reply could tell of each.
func (h *Handler) fork(w http.ResponseWriter, r *http.Request, s *sandbox) error {
	var req struct {
		seconds
		Count uint32 `json:"count"`
	}
	if err := readBody(w, r, &req); err != nil {
		return err
	}
	lifetime, err := req.lifetime()
	if err := cmp.Or(err, asked(r.Header.Get("Idempotency-Key") != "").refuse("Idempotency-Key on a fork", "leave it out")); err != nil {
		return err
	}
	ctx := r.Context()
	public, err := s.publicLink(ctx)
	if err != nil {
		return err
	}
	forked, err := s.API.Sessions.ForkSession(ctx, &v1.ForkSessionRequest{SessionId: s.Id, Count: req.Count})
	if err != nil {
		return err
	}
	results := make([]struct {
		Sandbox handle `json:"sandbox"`
	}, len(forked.Sessions))
	for i, child := range forked.Sessions {
		fork := &sandbox{s.caller, child}
		if _, err = s.API.Sessions.ExtendSession(ctx, &v1.ExtendSessionRequest{SessionId: child.Id, Lifetime: lifetime}); err == nil && public != nil {
			err = fork.makePublic(ctx, public.HostHeader)
		}
		if err == nil {
			results[i].Sandbox, err = h.handle(ctx, fork)
		}
		if err != nil {
			for _, child := range forked.Sessions {
				s.discard(ctx, child.Id)
			}
			return err
		}
	}
	return reply(w, http.StatusCreated, results)
}
