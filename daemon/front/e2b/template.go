package e2b

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/fault"
	v1 "glovebox/proto/glovebox/v1"
)

// These variables of an image say what only a template can.
const (
	// startVariable has sandboxes begin with the image's service running, from a snapshot.
	startVariable  = "GLOVEBOX_E2B_START"
	cpusVariable   = "GLOVEBOX_E2B_CPUS"
	memoryVariable = "GLOVEBOX_E2B_MEMORY_MB"
	// environVariable names a file in which that service finds each sandbox's own variables.
	environVariable = "GLOVEBOX_E2B_ENVIRON"
)

const (
	// startedPrefix begins the name of a snapshot with a template's service running.
	startedPrefix = "e2b-started."
	startTimeout  = 10 * time.Minute
)

// stockImages are what the SDKs' own names stand for, unless there is an image of that name.
var stockImages = map[string]string{"code-interpreter-v1": "code-interpreter", "e2bdev/base": "base"}

// template is an image, a snapshot or neither, in which case the engine says what is wrong with its name.
type template struct {
	name     string
	image    *v1.Image
	snapshot *v1.Snapshot
}

func (c caller) findTemplate(ctx context.Context, name string) (template, error) {
	if err := checkText("a template's name", name); err != nil || name == "" {
		return template{}, err
	}
	list, err := c.API.Images.ListImages(ctx, &v1.ListImagesRequest{})
	if err != nil {
		return template{}, err
	}
	for _, known := range []string{name, stockImages[name]} {
		if i := slices.IndexFunc(list.Images, func(image *v1.Image) bool { return image.Name == known }); i >= 0 {
			return template{name: known, image: list.Images[i]}, nil
		}
	}
	found, err := c.API.Snapshots.GetSnapshot(ctx, &v1.GetSnapshotRequest{Snapshot: name})
	if err == nil && isListed(found.Snapshot) {
		return template{name: name, snapshot: found.Snapshot}, nil
	} else if err != nil && fault.Of(err) != fault.SnapshotNotFound {
		return template{}, err
	}
	return template{name: cmp.Or(stockImages[name], name)}, nil
}

func (t template) variable(name string) string {
	for _, pair := range t.image.GetEnv() {
		if value, found := strings.CutPrefix(pair, name+"="); found {
			return value
		}
	}
	return ""
}

// size fills in the machine that the template was built for.
func (t template) size(spec *v1.SessionSpec) {
	// One that is absent or no number is zero, which is the server's default.
	cpus, _ := strconv.ParseUint(t.variable(cpusVariable), 10, 16)
	memoryMB, _ := strconv.ParseUint(t.variable(memoryVariable), 10, 32)
	spec.Vcpus, spec.MemoryBytes = cmp.Or(spec.Vcpus, uint32(cpus)), cmp.Or(spec.MemoryBytes, memoryMB<<20)
}

// createFrom makes a session of a template.
func (h *Handler) createFrom(ctx context.Context, c caller, t template, req *v1.CreateSessionRequest) (_ *sandbox, err error) {
	t.size(req.Spec)
	started := t.variable(startVariable) != ""
	switch {
	case started:
		if req.FromSnapshot, err = h.startedSnapshot(ctx, c, t, req.Spec); err != nil {
			return nil, err
		}
	case t.snapshot != nil:
		req.FromSnapshot = t.snapshot.Id
	default:
		req.Spec.Image = t.name
	}
	created, err := c.API.Sessions.CreateSession(ctx, req)
	if err != nil {
		return nil, err
	}
	s := &sandbox{c, created.Session}
	if s.State == v1.SessionState_SESSION_STATE_ENDED {
		return nil, status.Errorf(codes.FailedPrecondition, "sandbox %s, which this request made, has ended (%s)", s.Id, s.Reason)
	}
	// The memory no longer loads, so the sandbox has booted, and the next one is to make a new snapshot.
	if started && s.Generation > 1 {
		_, _ = c.API.Snapshots.DeleteSnapshot(ctx, &v1.DeleteSnapshotRequest{Snapshot: req.FromSnapshot}) // another request may have
		_, err = c.API.Sessions.StartService(ctx, &v1.StartServiceRequest{SessionId: s.Id})
	}
	if file := t.variable(environVariable); err == nil && started && file != "" && (len(req.Spec.Env) > 0 || req.Spec.Policy != "") {
		_, err = s.session().Command(&v1.ProcessSpec{Argv: []string{"cp", "--no-preserve=mode", "/proc/self/environ", file}}).Run(ctx)
	}
	return s, err
}

func shortHash(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendln(nil, parts...))
	return fmt.Sprintf("%x", sum[:8])
}

func (t template) startedPrefix() string { return startedPrefix + shortHash(t.name) + "." }

// startedSnapshot names the tenant's snapshot of a template of this size, and makes it at its
// first use. That goes on if the client leaves, so that its next try is quick.
func (h *Handler) startedSnapshot(ctx context.Context, c caller, t template, size *v1.SessionSpec) (string, error) {
	name := t.startedPrefix() + shortHash(t.image.Digest, size.Vcpus, size.MemoryBytes)
	spec := &v1.SessionSpec{
		Image: t.name, WritableRoot: true, Vcpus: size.Vcpus, MemoryBytes: size.MemoryBytes,
		IdleTimeout: durationpb.New(time.Minute), Labels: map[string]string{sandboxLabel + ".starting": t.name},
	}
	made := h.starting.DoChan(fmt.Sprintf("%p %s", c.Tenant, name), func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*startTimeout)
		defer cancel()
		if _, err := c.API.Snapshots.GetSnapshot(ctx, &v1.GetSnapshotRequest{Snapshot: name}); fault.Of(err) != fault.SnapshotNotFound {
			return nil, err
		}
		if err := c.deleteStarted(ctx, t, t.image.Digest); err != nil {
			return nil, err
		}
		return nil, c.snapshotStarted(ctx, spec, name)
	})
	select {
	case result := <-made:
		return name, result.Err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func (c caller) snapshotStarted(ctx context.Context, spec *v1.SessionSpec, name string) error {
	created, err := c.API.Sessions.CreateSession(ctx, &v1.CreateSessionRequest{Spec: spec})
	if err != nil {
		return err
	}
	id := created.Session.Id
	defer c.discard(ctx, id)
	if _, err := c.API.Sessions.StartService(ctx, &v1.StartServiceRequest{SessionId: id, ReadyTimeout: durationpb.New(startTimeout)}); err != nil {
		return err
	}
	_, err = c.API.Snapshots.CreateSnapshot(ctx, &v1.CreateSnapshotRequest{SessionId: id, Name: name})
	if fault.Of(err) == fault.AlreadyExists { // another replica was quicker
		return nil
	}
	return err
}

// deleteStarted removes a template's snapshots, but for those of one image.
func (c caller) deleteStarted(ctx context.Context, t template, keptDigest string) error {
	all, err := c.API.ListSnapshots(ctx, &v1.ListSnapshotsRequest{Named: true})
	for _, s := range all {
		if err == nil && strings.HasPrefix(s.Name, t.startedPrefix()) && s.ImageDigest != keptDigest {
			_, err = c.API.Snapshots.DeleteSnapshot(ctx, &v1.DeleteSnapshotRequest{Snapshot: s.Id})
		}
	}
	return err
}

func (c caller) existingTemplate(r *http.Request) (template, error) {
	t, err := c.findTemplate(r.Context(), r.PathValue("template"))
	if err == nil && t.image == nil && t.snapshot == nil {
		err = status.Errorf(codes.NotFound, "template %.100q was not found", r.PathValue("template"))
	}
	return t, err
}

func templateExists(w http.ResponseWriter, r *http.Request, c caller) error {
	t, err := c.existingTemplate(r)
	if err != nil {
		return err
	}
	return reply(w, http.StatusOK, map[string]any{"templateID": t.name, "public": t.image.GetShared()})
}

func deleteTemplate(w http.ResponseWriter, r *http.Request, c caller) error {
	ctx := r.Context()
	t, err := c.existingTemplate(r)
	if err != nil {
		return err
	}
	if t.snapshot != nil {
		_, err = c.API.Snapshots.DeleteSnapshot(ctx, &v1.DeleteSnapshotRequest{Snapshot: t.snapshot.Id})
	} else if err = c.mayBuild(ctx); err == nil {
		if err = c.deleteStarted(ctx, t, ""); err == nil {
			_, err = c.API.Images.DeleteImage(ctx, &v1.DeleteImageRequest{Name: t.name})
		}
	}
	if err != nil {
		return err
	}
	return noContent(w)
}
