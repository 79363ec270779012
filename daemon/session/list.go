package session

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/fault"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
	maxPageBytes    = 2 << 20
	maxListedPrompt = 256
	maxSearch       = 256
)

// List returns a page of a tenant's sessions, or everyone's for the empty tenant.
func List(ctx context.Context, s *store.Store, tenant string, req *v1.ListSessionsRequest) (*v1.ListSessionsResponse, error) {
	after, err := strconv.ParseInt(cmp.Or(req.PageToken, "0"), 10, 64)
	if err != nil {
		return nil, fault.Invalid.New("the page token is not one that a list returned")
	} else if len(req.Search) > maxSearch || len(req.ParentIds) > maxPageSize {
		return nil, fault.OverLimit.New("a list takes a search of up to %d bytes, and up to %d parents", maxSearch, maxPageSize)
	}
	limit, words := int(min(cmp.Or(req.PageSize, defaultPageSize), maxPageSize)), strings.Fields(strings.ToLower(req.Search))
	// A search reads each candidate's task, so one page looks at a bounded number of them.
	candidates := limit
	if len(words) > 0 {
		candidates = maxPageSize
	}
	rows, more, err := listCandidates(ctx, s, store.SessionFilter{Tenant: tenant, States: req.States, After: after, NewestFirst: req.NewestFirst}, req, candidates)
	if err != nil {
		return nil, step.Explain(err)
	}
	page := &v1.ListSessionsResponse{}
	for _, row := range rows {
		if len(page.Sessions) == limit {
			more = true
			break
		}
		var task *v1.TaskSummary
		if after = row.Sequence; req.WithTasks || len(words) > 0 {
			if task, err = TaskSummary(ctx, s, row.Info); err != nil {
				return nil, err
			}
		}
		if req.WithTasks {
			row.Info.Task = task
		}
		if len(words) == 0 || mentions(row.Info, task, words) {
			page.Sessions = append(page.Sessions, row.Info)
		}
	}
	if more {
		page.NextPageToken = strconv.FormatInt(after, 10)
	}
	return page, nil
}

// listCandidates returns up to limit of the rows that pass all of a request but its search.
func listCandidates(ctx context.Context, s *store.Store, filter store.SessionFilter, req *v1.ListSessionsRequest, limit int) (rows []store.Session, more bool, err error) {
	bytes := 0
	err = s.ListSessions(ctx, filter, func(row store.Session) bool {
		if row.Info.CreateTime.AsTime().Before(req.Since.AsTime()) || len(req.ParentIds) > 0 && !slices.Contains(req.ParentIds, row.Info.ParentId) {
			return true
		}
		for key, want := range req.Labels {
			if have, ok := row.Info.Spec.GetLabels()[key]; !ok || have != want {
				return true
			}
		}
		bytes += proto.Size(row.Info)
		if more = len(rows) == limit || bytes > maxPageBytes && len(rows) > 0; !more {
			rows = append(rows, row)
		}
		return !more
	})
	return rows, more, err
}

func mentions(info *v1.Session, task *v1.TaskSummary, words []string) bool {
	fields := []string{info.Id, info.Spec.GetImage(), task.GetPrompt(), task.GetModel()}
	for key, value := range info.Spec.GetLabels() {
		fields = append(fields, key+"="+value)
	}
	all := strings.ToLower(strings.Join(fields, " "))
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(all, word) })
}

// TaskSummary describes a session's latest task, or is nil if it has had none.
func TaskSummary(ctx context.Context, s *store.Store, of *v1.Session) (*v1.TaskSummary, error) {
	task, err := s.TaskSummary(ctx, of, maxListedPrompt)
	return task, step.Explain(err)
}
