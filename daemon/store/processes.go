package store

import "context"

// ProcessGeneration returns the generation of the VM that started a process, or ErrNotFound.
func (s *Store) ProcessGeneration(ctx context.Context, session, id string) (uint32, error) {
	return queryValue[uint32](ctx, s.read, "SELECT generation FROM processes WHERE session = ? AND id = ?", session, id)
}

// HasProcesses reports whether a session has ever started a process.
func (s *Store) HasProcesses(ctx context.Context, session string) (bool, error) {
	return queryValue[bool](ctx, s.read, "SELECT EXISTS (SELECT 1 FROM processes WHERE session = ?)", session)
}

// RunningProcesses names a generation's processes whose exits are not on record.
func (s *Store) RunningProcesses(ctx context.Context, session string, generation uint32) ([]string, error) {
	return queryAll(ctx, s.read, scanText, "SELECT id FROM processes WHERE session = ? AND generation = ? AND exited = 0 ORDER BY id", session, generation)
}

// AddProcess records a start, and reports whether it is the first with that id.
func (tx *Tx) AddProcess(session, id string, generation uint32) (first bool, err error) {
	return tx.changed("INSERT INTO processes (session, id, generation) VALUES (?, ?, ?) ON CONFLICT DO NOTHING", session, id, generation)
}

// ExitProcess records an exit, and reports whether that is news.
func (tx *Tx) ExitProcess(session, id string) (first bool, err error) {
	return tx.changed("UPDATE processes SET exited = 1 WHERE session = ? AND id = ? AND exited = 0", session, id)
}

// CopyProcesses gives a fork its source's processes.
func (tx *Tx) CopyProcesses(from, to string) error {
	_, err := tx.sql.Exec("INSERT INTO processes SELECT ?, id, generation, exited FROM processes WHERE session = ?", to, from)
	return err
}

// ReviveProcesses records that these processes run in a generation's VM, which was restored with them.
func (tx *Tx) ReviveProcesses(session string, ids []string, generation uint32) error {
	for _, id := range ids {
		if _, err := tx.sql.Exec("INSERT INTO processes VALUES (?1, ?2, ?3, 0) ON CONFLICT (session, id) DO UPDATE SET generation = ?3, exited = 0", session, id, generation); err != nil {
			return err
		}
	}
	return nil
}
