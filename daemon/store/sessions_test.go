package store

import (
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"testing"

	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

// A page that is sorted first reads all the rows after it, which makes a whole list quadratic.
func TestAListOfSessionsIsReadInOrderWithoutASort(t *testing.T) {
	s := must.Get(Open(t.Context(), t.TempDir()))(t)
	defer s.Close()
	must.Do(t, s.Write(t.Context(), func(tx *Tx) error {
		for i := range 10 {
			info := &v1.Session{Id: fmt.Sprint(i), Tenant: []string{"a", "b"}[i%2], State: v1.SessionState(1 + i%5)}
			if err := tx.InsertSession(Session{Info: info, Detail: []byte("{}")}, "", Origin{}); err != nil {
				return err
			}
		}
		return nil
	}))
	all := []v1.SessionState{1, 2, 3, 4, 5}
	for want, f := range map[string]SessionFilter{
		"0 2 6 8":         {Tenant: "a"},
		"4 6 8":           {Tenant: "a", States: all, After: 3},
		"1 7":             {Tenant: "b", States: all[1:3]},
		"0 1 2 3 5 6 7 8": {},
		"8 6 2 0":         {Tenant: "a", NewestFirst: true},
		"4 2 0":           {Tenant: "a", States: all, After: 7, NewestFirst: true},
		"8 9":             {States: all, After: 8},
	} {
		var got []string
		must.Do(t, s.ListSessions(t.Context(), f, func(row Session) bool {
			got = append(got, row.Info.Id)
			return true
		}))
		query, args := f.query()
		plan := must.Get(queryAll(t.Context(), s.read, func(rows *sql.Rows) (detail string, err error) {
			err = rows.Scan(new(int), new(int), new(int), &detail)
			return detail, err
		}, "EXPLAIN QUERY PLAN "+s.sessionColumns()+query, args...))(t)
		sorts := slices.ContainsFunc(plan, func(line string) bool { return strings.Contains(line, "ORDER BY") })
		if strings.Join(got, " ") != want || sorts || !strings.ContainsAny(plan[0], "<>") {
			t.Errorf("%+v gave %v, want %s, by the plan %q", f, got, want, plan)
		}
	}
}
