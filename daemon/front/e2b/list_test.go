package e2b

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "glovebox/proto/glovebox/v1"
)

func listOf(query string) (*listQuery, error) {
	return parseListQuery(&http.Request{URL: &url.URL{RawQuery: query}})
}

func TestPagesHoldEverySandboxOnceInOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		var sessions []*v1.Session
		var want, got []string
		for i := range random.IntN(30) {
			// Forks can share a moment.
			s := &v1.Session{Id: fmt.Sprintf("s%02d", i), Spec: &v1.SessionSpec{}, CreateTime: timestamppb.New(time.Unix(int64(i/3), 0))}
			sessions, want = append(sessions, s), append(want, s.Id)
		}
		random.Shuffle(len(sessions), func(i, j int) { sessions[i], sessions[j] = sessions[j], sessions[i] })
		order := []string{"asc", "desc"}[random.IntN(2)]
		if order == "desc" {
			slices.Reverse(want)
		}
		for token, more := "", true; more; {
			q, err := listOf(fmt.Sprintf("order=%s&limit=%d&nextToken=%s", order, 1+random.IntN(5), token))
			if err != nil {
				t.Fatal(err)
			}
			var found []summary
			for batch := range slices.Chunk(sessions, 7) {
				found = q.add(found, batch)
			}
			more = len(found) > q.limit
			for _, s := range found[:min(len(found), q.limit)] {
				got, token = append(got, s.ID), position(s)
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("%s: got %q, want %q", order, got, want)
		}
	}
}

func TestBadListQueries(t *testing.T) {
	for _, query := range []string{"limit=0", "limit=101", "state=gone", "order=up", "startedAfter=today", "nextToken=x", "colour=red", "metadata=a%3D%25zz", "template=%ff"} {
		if _, err := listOf(query); err == nil {
			t.Errorf("%s was accepted", query)
		}
	}
}

func FuzzMetadataFilter(f *testing.F) {
	f.Add("odd key", "a&b=c/é %41+")
	f.Fuzz(func(t *testing.T, key, value string) {
		inner := url.Values{url.PathEscape(key): {url.PathEscape(value)}}
		q, err := listOf(url.Values{"metadata": {inner.Encode()}}.Encode())
		if checkText("", key, value) != nil || key == sandboxLabel {
			return
		}
		if err != nil || q.labels[key] != value || q.labels[sandboxLabel] != labelFormat {
			t.Errorf("%q=%q gave %v, %v", key, value, q, err)
		}
	})
}
