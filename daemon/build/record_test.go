package build

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"glovebox/daemon/store"
	"glovebox/daemon/store/storetest"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

func TestAKeptLogIsBoundedAndHasNoSecret(t *testing.T) {
	s, ctx := storetest.Open(t, t.TempDir()), t.Context()
	const secret = "first-secret-line\r\n}\nsecond-secret-line\n"
	r := must.Get(startRecord(ctx, s, &v1.Session{Id: "b", Tenant: "default"}, &v1.Build{Name: "app", Secrets: map[string][]byte{"a": []byte(secret)}}))(t)
	// The cut at the start falls inside a secret, and the output ends inside one.
	fmt.Fprint(r, "#5 first-secret-line\n", strings.Repeat("x", maxKeptLog-57), "\n#5 second-sec")
	fmt.Fprint(r, "ret-line }\n#5 first-secret-li")
	r.finish(ctx, "", errors.New("open /var/lib/host-path"))
	record, log, err := s.Build(ctx, "default", "b")
	must.Do(t, err)
	if got := strings.Trim(string(log), "x"); got != "\n#5 **** }\n" {
		t.Errorf("the log is %q", got)
	}
	if record.Failure == "" || strings.Contains(record.Failure, "host-path") {
		t.Errorf("the failure is %q", record.Failure)
	}
	if _, _, err := s.Build(ctx, "other", "b"); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("another tenant got %v", err)
	}
}

func TestOnlyTheLatestBuildsAreKeptAndNoneRunsWithoutItsBuilder(t *testing.T) {
	s, ctx := storetest.Open(t, t.TempDir()), t.Context()
	for i := range store.MaxBuilds + 1 {
		must.Get(startRecord(ctx, s, &v1.Session{Id: fmt.Sprint(i), Tenant: "default"}, &v1.Build{}))(t)
	}
	storetest.AddSession(t, s, "default", fmt.Sprint(store.MaxBuilds), v1.SessionState_SESSION_STATE_RUNNING)
	builds := must.Get(s.Builds(ctx, "default"))(t)
	if len(builds) != store.MaxBuilds || builds[len(builds)-1].SessionId != "1" || builds[0].EndTime != nil || builds[1].Failure == "" {
		t.Errorf("the builds are %v", builds)
	}
}
