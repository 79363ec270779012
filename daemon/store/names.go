package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
)

// Names returns the names that a session's DNS has answered, by the index of
// their synthetic address.
func (s *Store) Names(ctx context.Context, session string) (names []string, _ error) {
	err := queryRows(ctx, s.read, "SELECT position, name FROM names WHERE session = ? ORDER BY position", []any{session}, func(rows *sql.Rows) (bool, error) {
		var index int
		var name string
		if err := rows.Scan(&index, &name); err != nil {
			return false, err
		}
		names = append(append(names, make([]string, index-len(names))...), name)
		return true, nil
	})
	return names, err
}

// SaveName gives a name its index. It can be repeated.
func (tx *Tx) SaveName(session string, index int, name string) error {
	if err := tx.Own(session); err != nil {
		return err
	}
	_, err := tx.sql.Exec("INSERT INTO names VALUES (?, ?, ?) ON CONFLICT (session, position) DO UPDATE SET name = excluded.name", session, index, name)
	return err
}

// CopyNames gives a fork the addresses that its guest may have cached.
func (tx *Tx) CopyNames(from, to string) error {
	_, err := tx.sql.Exec("INSERT INTO names SELECT ?, position, name FROM names WHERE session = ?", to, from)
	return err
}

// DeleteNetwork removes what is kept for an ended session's gateways.
func (tx *Tx) DeleteNetwork(session string) error {
	_, err := tx.sql.Exec("DELETE FROM names WHERE session = ?", session)
	if err == nil {
		_, err = tx.sql.Exec("DELETE FROM gateways WHERE session = ?", session)
	}
	return err
}

// GatewayPosition is how far a session's journal has taken its gateways' events.
type GatewayPosition struct {
	Sequence uint64
	// Openings has the offsets of the openings that await their ends, by sequence.
	Openings map[uint64]uint64
}

// GatewayPosition returns the zero position for a session with no network events.
func (s *Store) GatewayPosition(ctx context.Context, session string) (p GatewayPosition, _ error) {
	var openings []byte
	err := queryRow(ctx, s.read, "SELECT sequence, openings FROM gateways WHERE session = ?", []any{session}, &p.Sequence, &openings)
	if errors.Is(err, ErrNotFound) {
		return p, nil
	} else if err == nil {
		err = json.Unmarshal(openings, &p.Openings)
	}
	return p, err
}

// SaveGatewayPosition belongs in the transaction that stores the events.
func (tx *Tx) SaveGatewayPosition(session string, p GatewayPosition) error {
	openings, err := json.Marshal(p.Openings)
	if err == nil {
		_, err = tx.sql.Exec("INSERT INTO gateways VALUES (?1, ?2, ?3) ON CONFLICT (session) DO UPDATE SET sequence = ?2, openings = ?3", session, p.Sequence, string(openings))
	}
	return err
}
