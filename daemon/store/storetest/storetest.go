// Package storetest gives tests a store with records in it.
package storetest

import (
	"database/sql"
	"path/filepath"
	"testing"

	"glovebox/daemon/store"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

// Open opens the store in dir until the test ends.
func Open(t testing.TB, dir string) *store.Store {
	t.Helper()
	s := must.Get(store.Open(t.Context(), dir))(t)
	t.Cleanup(func() { must.Do(t, s.Close()) })
	return s
}

// AddSession stores a session that has no host resources.
func AddSession(t testing.TB, s *store.Store, tenant, id string, state v1.SessionState) {
	t.Helper()
	row := store.Session{Info: &v1.Session{Id: id, Tenant: tenant, State: state, Spec: &v1.SessionSpec{}}, Detail: []byte("{}")}
	must.Do(t, s.Write(t.Context(), func(tx *store.Tx) error { return tx.InsertSession(row, "", store.Origin{}) }))
}

// SetJournalQuota creates or replaces a tenant, which has that quota alone.
func SetJournalQuota(t testing.TB, s *store.Store, tenant string, bytes uint64) {
	t.Helper()
	must.Do(t, s.Write(t.Context(), func(tx *store.Tx) error {
		return tx.PutTenant(&v1.Tenant{Name: tenant, Quota: &v1.Quota{JournalBytes: bytes}})
	}))
}

// Column returns a query's one column, from the store in dir.
func Column(t testing.TB, dir, query string) (values []string) {
	t.Helper()
	db := must.Get(sql.Open("sqlite", filepath.Join(dir, store.FileName)+"?_pragma=busy_timeout(60000)"))(t)
	defer db.Close()
	rows := must.Get(db.Query(query))(t)
	defer rows.Close()
	for rows.Next() {
		var value string
		must.Do(t, rows.Scan(&value))
		values = append(values, value)
	}
	return values
}

// OpenFleet opens a fleet's store until the test ends, as the host with this id.
func OpenFleet(t testing.TB, url, host string) *store.Store {
	t.Helper()
	s := must.Get(store.OpenPostgres(t.Context(), store.Postgres{URL: url, Host: host, Connections: 4}))(t)
	t.Cleanup(func() { must.Do(t, s.Close()) })
	return s
}
