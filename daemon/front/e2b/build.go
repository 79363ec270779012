package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/front/tenants"
	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// buildKept is how long a build waits for its steps, and how long its log stays after its end.
	buildKept = time.Hour
	// maxLog is what a build's log may count as, with logOverhead for each line.
	maxLog, logOverhead = 4 << 20, 64
	maxLogLine          = 4 << 10
)

// buildTable has the builds, which a restart of the front loses.
type buildTable struct {
	mu   sync.Mutex // guards the fields below
	byID map[string]*build
	// waiting has the newest of each template that is yet to get its steps.
	waiting map[buildName]*build
}

type buildName struct {
	tenant *tenants.Tenant
	name   string
}

// build is one Template.build, from its first request.
type build struct {
	buildName
	id       string
	settings map[string]uint32
	files    *uploads
	hold     *tenants.Hold
	expiry   *time.Timer

	mu sync.Mutex // guards the fields below
	// state is "waiting", "building", "ready" or "error".
	state, failure string
	log            []logEntry
	logBytes       int
}

type logEntry struct {
	Time    time.Time `json:"timestamp"`
	Level   string    `json:"level"`
	Message string    `json:"message"`
}

// mayBuild asks early what the engine asks at the build itself, since until then the front keeps its files.
func (c caller) mayBuild(ctx context.Context) error {
	who, err := c.API.Server.GetServer(ctx, &v1.GetServerRequest{})
	if err == nil && who.Scope != v1.Scope_SCOPE_ADMINISTER {
		return status.Error(codes.PermissionDenied, "a template is an image, so this needs the administer scope: see `glovebox key create --scope administer`")
	}
	return err
}

func (h *Handler) requestBuild(w http.ResponseWriter, r *http.Request, c caller) error {
	var req struct {
		Name      string `json:"name"`
		Alias     string `json:"alias"`
		CPUs      uint32 `json:"cpuCount"`
		MemoryMB  uint32 `json:"memoryMB"`
		Tags      asked  `json:"tags"`
		MaxCPUs   asked  `json:"maxCpuCount"`
		MaxMemory asked  `json:"maxMemoryMB"`
		FreeDisk  asked  `json:"minFreeDiskMb"`
	}
	err := cmp.Or(c.mayBuild(r.Context()), readBody(w, r, &req))
	name := cmp.Or(req.Name, req.Alias)
	if err == nil && (len(name) > 255 || !imageName.MatchString(name)) {
		err = invalid("%.100q cannot name a template: use up to 255 letters, digits and \"._:/@-\"", name)
	}
	err = cmp.Or(err, req.Tags.refuse("tags", "put one in the name, as in app:v2"), req.FreeDisk.refuse("minFreeDiskMb", "a sandbox has the server's default disk"),
		(req.MaxCPUs || req.MaxMemory).refuse("a template's greatest size", "the tenant's quota bounds each sandbox"))
	if err != nil {
		return err
	}
	release, err := c.Reserve()
	if err != nil {
		return err
	}
	b := &build{
		buildName: buildName{c.Tenant, name}, id: strings.ToLower(rand.Text()), state: "waiting", hold: c.NewHold(),
		settings: map[string]uint32{cpusVariable: req.CPUs, memoryVariable: req.MemoryMB}, files: newUploads(r.Context(), c),
	}
	t := &h.builds
	t.mu.Lock()
	t.byID[b.id], t.waiting[b.buildName] = b, b
	b.expiry = time.AfterFunc(buildKept, func() {
		t.stopWaiting(b)
		t.mu.Lock()
		delete(t.byID, b.id)
		t.mu.Unlock()
		b.files.close()
		b.hold.Release()
		release()
	})
	t.mu.Unlock()
	return reply(w, http.StatusAccepted, map[string]any{
		"templateID": name, "buildID": b.id, "public": false, "names": []string{name}, "aliases": []string{name}, "tags": []string{},
	})
}

func (t *buildTable) stopWaiting(b *build) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waiting[b.buildName] == b {
		delete(t.waiting, b.buildName)
	}
}

var errNoBuild = status.Error(codes.NotFound, "the build was not found: it is over an hour old, or the daemon has restarted")

// find returns a tenant's build by its id, or else the one of a template that waits.
func (t *buildTable) find(r *http.Request, tenant *tenants.Tenant) (*build, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	b := t.waiting[buildName{tenant, r.PathValue("template")}]
	if id := r.PathValue("build"); id != "" {
		b = t.byID[id]
	}
	if b == nil || tenant != nil && b.tenant != tenant {
		return nil, errNoBuild
	}
	return b, nil
}

func (h *Handler) startBuild(w http.ResponseWriter, r *http.Request, c caller) error {
	var steps recipe
	b, err := h.builds.find(r, c.Tenant)
	if err := cmp.Or(err, c.mayBuild(r.Context()), readBody(w, r, &steps)); err != nil {
		return err
	}
	base, err := c.findTemplate(r.Context(), cmp.Or(steps.Template, steps.Image, "base"))
	switch {
	case err != nil:
		return err
	case steps.Template != "" && base.image == nil:
		return status.Errorf(codes.NotFound, "template %.100q was not found, or is a snapshot, which a build cannot start from", steps.Template)
	case steps.Registry.Type != "" && steps.Registry.Type != "registry":
		return unsupported("that kind of registry", "give a user name and a password")
	}
	dockerfile, hashes, err := steps.dockerfile(base, b.settings)
	if err := cmp.Or(err, b.files.check(hashes), b.hold.Add(len(dockerfile))); err != nil {
		return err
	}
	if !b.advance("waiting", "building", "") || !b.expiry.Stop() {
		return status.Error(codes.FailedPrecondition, "the build has begun already")
	}
	h.builds.stopWaiting(b)
	ctx := context.WithoutCancel(r.Context())
	go func() {
		defer b.expiry.Reset(buildKept)
		login := &v1.RegistryCredentials{Username: steps.Registry.Username, Password: steps.Registry.Password}
		err := b.run(ctx, &v1.Build{Name: b.name, Dockerfile: dockerfile, NoCache: steps.skipsCache()}, hashes, login)
		if err == nil {
			err = h.prepare(ctx, c, b)
		}
		if err != nil {
			b.advance("building", "error", h.public(err).Message())
		}
		b.advance("building", "ready", "")
	}()
	w.WriteHeader(http.StatusAccepted)
	return nil
}

func (b *build) advance(from, to, failure string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.state != from {
		return false
	}
	b.state, b.failure = to, failure
	return true
}

// run builds the image, and logs its output.
func (b *build) run(ctx context.Context, request *v1.Build, hashes []string, login *v1.RegistryCredentials) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, err := b.tenant.API.Images.BuildImage(ctx)
	if err != nil {
		return err
	}
	sent := make(chan struct{})
	go func() {
		defer b.files.close()
		defer close(sent)
		// After EOF, Recv has the engine's status.
		if err := b.files.send(ctx, stream, request, hashes); err != nil && !errors.Is(err, io.EOF) {
			cancel(err)
		}
	}()
	var partial string
	for {
		m, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		lines := strings.Split(partial+string(m.Log), "\n")
		partial = text.Clip(lines[len(lines)-1], maxLogLine)
		for _, line := range lines[:len(lines)-1] {
			b.say(line)
		}
		if m.LoginFor != "" {
			<-sent
			_ = stream.Send(&v1.BuildImageRequest{Part: &v1.BuildImageRequest_Login{Login: login}}) // Recv has its failure
		}
	}
}

// prepare runs a new template's start command, so that one which fails fails the build.
func (h *Handler) prepare(ctx context.Context, c caller, b *build) error {
	t, err := c.findTemplate(ctx, b.name)
	if err != nil || t.variable(startVariable) == "" {
		return cmp.Or(err, c.deleteStarted(ctx, t, ""))
	}
	b.say("Running the start command")
	size := &v1.SessionSpec{}
	t.size(size)
	_, err = h.startedSnapshot(ctx, c, t, size)
	return err
}

func (b *build) say(line string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if line = text.Clip(line, maxLogLine); line == "" || b.logBytes >= maxLog {
		return
	}
	if b.logBytes += len(line) + logOverhead; b.hold.Add(len(line)+logOverhead) != nil || b.logBytes >= maxLog {
		line, b.logBytes = "The rest of the log is left out.", maxLog
	}
	b.log = append(b.log, logEntry{time.Now().UTC(), "info", line})
}

func (h *Handler) buildStatus(w http.ResponseWriter, r *http.Request, c caller) error {
	b, err := h.builds.find(r, c.Tenant)
	query, queryErr := readQuery(r, "logsOffset", "limit")
	limit, limitErr := pageLimit(query)
	if err := cmp.Or(err, queryErr, limitErr, c.mayBuild(r.Context())); err != nil {
		return err
	}
	offset, err := strconv.ParseUint(cmp.Or(query.Get("logsOffset"), "0"), 10, 31)
	if err != nil {
		return invalid("logsOffset is a count of lines")
	}
	b.mu.Lock()
	rest := b.log[min(int(offset), len(b.log)):]
	answer := map[string]any{
		"templateID": b.name, "buildID": b.id, "status": b.state, "logs": []string{}, "logEntries": append([]logEntry{}, rest[:min(len(rest), limit)]...),
	}
	if b.failure != "" {
		answer["reason"] = map[string]string{"message": b.failure}
	}
	b.mu.Unlock()
	return reply(w, http.StatusOK, answer)
}
