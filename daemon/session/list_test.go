package session

import (
	"strings"
	"testing"

	"glovebox/daemon/fault"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

func TestAListIsSearchedInEitherOrderAcrossPages(t *testing.T) {
	r := newRig(t)
	create := func(name, prompt string) *Session {
		s := r.create(&v1.SessionSpec{Labels: map[string]string{"name": name}})
		r.say(s, &v1.AgentEvent{Step: &v1.AgentEvent_TaskStarted{TaskStarted: &v1.TaskStarted{}}})
		r.say(s, &v1.AgentEvent{Step: &v1.AgentEvent_UserMessage{UserMessage: &v1.UserMessage{Text: prompt}}})
		return s
	}
	parent := create("a", "Paint the shed")
	create("b", "Mend the fence")
	create("c", "Paint the fence")
	must.Get(parent.Fork(r.ctx, ForkOptions{Labels: map[string]string{"name": "d"}}))(t)
	for want, req := range map[string]*v1.ListSessionsRequest{
		"abcd": {},
		"dcba": {NewestFirst: true},
		"dca":  {NewestFirst: true, Search: " PAINT "},
		"c":    {Search: "fence paint"},
		"b":    {Search: "name=b"},
		"":     {Search: "barn"},
		"d":    {ParentIds: []string{parent.id}},
	} {
		for req.PageSize = 1; req.PageSize <= 4; req.PageSize++ {
			got := ""
			for more := true; more; more = req.PageToken != "" {
				page := must.Get(List(r.ctx, r.cfg.Store, DefaultTenant, req))(t)
				for _, s := range page.Sessions {
					got += s.Spec.Labels["name"]
				}
				req.PageToken = page.NextPageToken
			}
			if got != want {
				t.Errorf("%v gave %q, want %q", req, got, want)
			}
		}
	}
	_, err := List(r.ctx, r.cfg.Store, DefaultTenant, &v1.ListSessionsRequest{Search: strings.Repeat("x", maxSearch+1)})
	r.wantFault(err, fault.OverLimit)
}
