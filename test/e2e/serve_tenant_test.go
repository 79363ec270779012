package e2e

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"glovebox/internal/client"
	"glovebox/internal/filelock"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

func TestServeWatchesForksAndChargesSessions(t *testing.T) {
	t.Parallel()
	s := newServed(t)
	ctx, conn := s.as(s.key()), s.h.DialGRPC(servedAPI)
	sessions := client.New(conn).Sessions
	watch := must.Get(sessions.WatchSessions(ctx, &v1.WatchSessionsRequest{}))(t)
	if first := must.Get(watch.Recv())(t); !first.GetCurrent() {
		t.Fatalf("a new daemon's watch begins with %v", first)
	}

	source := must.Get(sessions.CreateSession(ctx, &v1.CreateSessionRequest{}))(t).Session
	must.Get(sessions.PauseSession(ctx, &v1.PauseSessionRequest{SessionId: source.Id}))(t)
	request := &v1.ForkSessionRequest{SessionId: source.Id, RequestId: "once"}
	forked := must.Get(sessions.ForkSession(ctx, request))(t)
	if again := must.Get(sessions.ForkSession(ctx, request))(t); !proto.Equal(again, forked) || len(forked.Sessions[0].AgentFeatures) == 0 {
		t.Errorf("the fork gave %v, and its repeat %v", forked, again)
	}
	request.Count = 2
	_, err := sessions.ForkSession(ctx, request)
	s.wantCode("a request id with another count", err, codes.AlreadyExists)
	used := must.Get(v1.NewServerServiceClient(conn).GetUsage(ctx, &v1.GetUsageRequest{}))(t)
	if u := used.Usage; u.Sessions != 2 || u.TemplateBytes < 1<<20 || u.PausedMemoryBytes == 0 || used.Quota.TemplateBytes == 0 {
		t.Errorf("the usage is %v", used)
	}

	names, seen := map[string]string{source.Id: "source", forked.Sessions[0].Id: "fork"}, ""
	for _, id := range []string{source.Id, forked.Sessions[0].Id} {
		must.Get(sessions.KillSession(ctx, &v1.KillSessionRequest{SessionId: id}))(t)
	}
	for range 7 {
		changed := must.Get(watch.Recv())(t).GetSession()
		seen += names[changed.GetId()] + " " + strings.TrimPrefix(changed.GetState().String(), "SESSION_STATE_") + ", "
	}
	wantText(t, seen, "source STARTING, source RUNNING, source PAUSED, fork STARTING, fork RUNNING, source ENDED, fork ENDED,")
}

func TestDeletingATenantFreesItsTemplates(t *testing.T) {
	t.Parallel()
	// Other tests share the assets, and so the templates of a tenant of the same name.
	h, tenant := harness.New(t), strings.ToLower(rand.Text())
	h.MustRun("tenant", "create", tenant)
	dir := filepath.Join(h.AssetsDir, "templates", tenant)
	must.Do(t, os.MkdirAll(filepath.Join(dir, "key"), 0o700))
	// Held as a restore holds it, so that no other test's daemon collects it first.
	lock := must.Get(filelock.Acquire(h.Context(), filepath.Join(dir, "key.lock"), filelock.Shared))(t)
	must.Do(t, os.WriteFile(filepath.Join(dir, "key", "memory"), []byte(rand.Text()), 0o600))
	if usage := h.MustRun("usage", "--json", "--tenant", tenant); !regexp.MustCompile(`"usage":\{[^}]*"template_bytes":"[1-9]`).MatchString(usage) {
		t.Errorf("the template is not counted: %s", usage)
	}
	lock.Release()
	h.MustRun("tenant", "delete", tenant)
	if left, err := os.ReadDir(dir); !os.IsNotExist(err) {
		t.Errorf("the deleted tenant's templates are %v: %v", left, err)
	}
}
