package e2b

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "glovebox/proto/glovebox/v1"
)

const maxPage = 100

// listQuery is a parsed request for a page of sandboxes.
type listQuery struct {
	labels    map[string]string
	states    []string
	template  string
	since     time.Time
	ascending bool
	// after is the position of the last sandbox of the page before.
	after string
	limit int
}

func parseListQuery(r *http.Request) (*listQuery, error) {
	values, err := readQuery(r, "metadata", "state", "template", "startedAfter", "order", "nextToken", "limit")
	if err != nil {
		return nil, err
	}
	q := &listQuery{template: values.Get("template"), ascending: values.Get("order") == "asc", after: values.Get("nextToken")}
	if q.labels, err = parseMetadata(values.Get("metadata")); err != nil {
		return nil, err
	}
	q.states = strings.FieldsFunc(strings.Join(values["state"], ","), func(r rune) bool { return r == ',' })
	if slices.ContainsFunc(q.states, func(s string) bool { return s != "running" && s != "paused" }) {
		return nil, invalid("state is running or paused")
	}
	if !slices.Contains([]string{"", "asc", "desc"}, values.Get("order")) {
		return nil, invalid("order is asc or desc")
	}
	if text := values.Get("startedAfter"); text != "" {
		if q.since, err = time.Parse(time.RFC3339, text); err != nil {
			return nil, invalid("startedAfter is a time such as 2026-01-02T15:04:05Z")
		}
	}
	if q.limit, err = pageLimit(values); err != nil {
		return nil, err
	}
	if digits, _, found := strings.Cut(q.after, "-"); q.after != "" && (!found || len(digits) != 20) {
		return nil, invalid("nextToken is not one that a list returned")
	}
	return q, nil
}

func pageLimit(query url.Values) (int, error) {
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(maxPage)))
	if err != nil || limit < 1 || limit > maxPage {
		return 0, invalid("limit is a number from 1 to %d", maxPage)
	}
	return limit, nil
}

// parseMetadata reads a query within a query, whose parts the SDKs escape once more.
func parseMetadata(text string) (map[string]string, error) {
	pairs, err := url.ParseQuery(text)
	labels := map[string]string{}
	for key, values := range pairs {
		key, keyErr := url.PathUnescape(key)
		value, valueErr := url.PathUnescape(values[0])
		labels[key], err = value, cmp.Or(err, keyErr, valueErr, checkText("it", key, value))
	}
	if err != nil {
		return nil, invalid("metadata is not a list of escaped KEY=VALUE pairs")
	}
	labels[sandboxLabel] = labelFormat
	return labels, nil
}

// position sorts as sandboxes' ages do.
func position(s summary) string { return fmt.Sprintf("%020d-%s", s.StartedAt.UnixNano(), s.ID) }

func (q *listQuery) compare(a, b string) int {
	if q.ascending {
		return strings.Compare(a, b)
	}
	return strings.Compare(b, a)
}

// add keeps in found, in order, what belongs on the page and one more.
func (q *listQuery) add(found []summary, sessions []*v1.Session) []summary {
	for _, session := range sessions {
		s := summarize(session)
		if (len(q.states) == 0 || slices.Contains(q.states, s.State)) && cmp.Or(q.template, s.Template) == s.Template &&
			!s.StartedAt.Before(q.since) && (q.after == "" || q.compare(position(s), q.after) > 0) {
			found = append(found, s)
		}
	}
	slices.SortFunc(found, func(a, b summary) int { return q.compare(position(a), position(b)) })
	return found[:min(len(found), q.limit+1)]
}

func (h *Handler) list(w http.ResponseWriter, r *http.Request, c caller) error {
	q, err := parseListQuery(r)
	if err != nil {
		return err
	}
	found := []summary{}
	for req := (&v1.ListSessionsRequest{Labels: q.labels, PageSize: 1000}); ; {
		page, err := c.API.Sessions.ListSessions(r.Context(), req)
		if err != nil {
			return err
		}
		found = q.add(found, page.Sessions)
		if req.PageToken = page.NextPageToken; req.PageToken == "" {
			break
		}
	}
	if len(found) > q.limit {
		found = found[:q.limit]
		w.Header().Set("X-Next-Token", position(found[q.limit-1]))
	}
	return reply(w, http.StatusOK, found)
}
