package e2b

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"strings"
	"time"

	frontv1 "glovebox/proto/glovebox/front/v1"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// envdVersion is the newest that the SDKs gate a feature on. A feature of it
	// that is missing here is refused by name.
	envdVersion = "0.6.4"
	// noDomain never resolves. Without one the SDKs would take E2B's own, for a
	// port's host name, and for the access token if E2B_SANDBOX_URL is not set.
	noDomain = "glovebox.invalid"
)

// identity is in every description of a sandbox.
type identity struct {
	ID          string `json:"sandboxID"`
	Template    string `json:"templateID"`
	Alias       string `json:"alias"`
	Client      string `json:"clientID"`
	EnvdVersion string `json:"envdVersion"`
	CPUs        uint32 `json:"cpuCount"`
	MemoryMB    uint64 `json:"memoryMB"`
}

func identify(s *v1.Session) identity {
	return identity{s.Id, s.Spec.Image, s.Spec.Image, "glovebox", envdVersion, s.Spec.Vcpus, s.Spec.MemoryBytes >> 20}
}

// handle is what a client needs to use a sandbox.
type handle struct {
	identity
	Domain       string `json:"domain"`
	Token        string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken"`
}

func (h *Handler) domain() string { return cmp.Or(h.config.Ingress.Domain, noDomain) }

func (h *Handler) handle(ctx context.Context, s *sandbox) (handle, error) {
	issued, err := h.front.GetSandboxToken(ctx, &frontv1.GetSandboxTokenRequest{SessionId: s.Id})
	return handle{identify(s.Session), h.domain(), issued.GetToken(), issued.GetTrafficToken()}, err
}

// summary is a sandbox in a list.
type summary struct {
	identity
	State     string            `json:"state"`
	StartedAt time.Time         `json:"startedAt"`
	EndAt     time.Time         `json:"endAt"`
	DiskMB    uint64            `json:"diskSizeMB"`
	Metadata  map[string]string `json:"metadata"`
	// The SDKs need these present. A paused sandbox is kept, so both are null.
	Retention *int       `json:"pausedRetentionSeconds"`
	ExpiresAt *time.Time `json:"expiresAt"`
}

func paused(s *v1.Session) bool { return s.State == v1.SessionState_SESSION_STATE_PAUSED }

func summarize(s *v1.Session) summary {
	d := summary{
		identity: identify(s), State: "running", StartedAt: s.CreateTime.AsTime(), EndAt: s.ExpireTime.AsTime(),
		DiskMB: s.Spec.DiskBytes >> 20, Metadata: maps.Clone(s.Spec.Labels),
	}
	maps.DeleteFunc(d.Metadata, func(key, _ string) bool { return strings.HasPrefix(key, sandboxLabel) })
	if paused(s) {
		d.State, d.EndAt = "paused", time.Now().UTC() // its clock stands still
	}
	return d
}

func (h *Handler) info(w http.ResponseWriter, r *http.Request, s *sandbox) error {
	public, err := s.publicLink(r.Context())
	if err != nil {
		return err
	}
	type network struct {
		egressLists
		Public   bool   `json:"allowPublicTraffic,omitempty"`
		MaskHost string `json:"maskRequestHost,omitempty"`
	}
	onTimeout := "kill"
	if s.Spec.PauseWhenExpired {
		onTimeout = "pause"
	}
	options := recordedEgress(s.Spec.Policy)
	return reply(w, http.StatusOK, struct {
		summary
		Domain    string         `json:"domain"`
		Lifecycle map[string]any `json:"lifecycle"`
		Internet  *bool          `json:"allowInternetAccess"`
		Network   network        `json:"network,omitzero"`
	}{
		summarize(s.Session), h.domain(), map[string]any{"onTimeout": onTimeout, "autoResume": s.has(autoResumeLabel)},
		options.Internet, network{options.egressLists, public != nil, public.GetHostHeader()},
	})
}

func (s *sandbox) has(label string) bool { return s.Spec.Labels[label] != "" }
