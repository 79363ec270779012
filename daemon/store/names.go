package store

import (
	"context"
)

// Names returns the names that a session's DNS has answered, by the index of
// their synthetic address.
func (s *Store) Names(ctx context.Context, session string) (names []string, _ error) {
	rows, err := s.Read.QueryContext(ctx, "SELECT position, name FROM names WHERE session = ? ORDER BY position", session)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var index int
		var name string
		if err := rows.Scan(&index, &name); err != nil {
			return nil, err
		}
		names = append(append(names, make([]string, index-len(names))...), name)
	}
	return names, rows.Err()
}

// SaveName gives a name its index. It can be repeated.
func (tx *Tx) SaveName(session string, index int, name string) error {
	_, err := tx.Exec("INSERT OR REPLACE INTO names (session, position, name) VALUES (?, ?, ?)", session, index, name)
	return err
}

// CopyNames gives a fork the addresses that its guest may have cached.
func (tx *Tx) CopyNames(from, to string) error {
	_, err := tx.Exec("INSERT INTO names SELECT ?, position, name FROM names WHERE session = ?", to, from)
	return err
}

// DeleteNetwork removes what is kept for an ended session's gateways.
func (tx *Tx) DeleteNetwork(session string) error {
	_, err := tx.Exec("DELETE FROM names WHERE session = ?", session)
	return err
}
