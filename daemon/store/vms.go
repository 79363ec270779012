package store

import "context"

// InsertVM stores a VM's record, which is JSON. dir names the place of its disk.
func (tx *Tx) InsertVM(id, owner, dir string, record []byte) error {
	_, err := tx.sql.Exec("INSERT INTO vms (id, owner, folder, record) VALUES (?, ?, ?, ?)", id, owner, dir, string(record))
	return err
}

// DeleteVM removes a VM's record, if it is there.
func (tx *Tx) DeleteVM(id string) error {
	_, err := tx.sql.Exec("DELETE FROM vms WHERE id = ?", id)
	return err
}

// VMs returns the records of an engine's VMs, oldest first.
func (s *Store) VMs(ctx context.Context, owner string) ([]string, error) {
	return queryAll(ctx, s.read, scanText, "SELECT record FROM vms WHERE owner = ? ORDER BY rowid", owner)
}

// VMMsInUse names the VMM copies that a session, a snapshot or a VM depends on. A record of
// version 1 gives a path in place of the name.
func (s *Store) VMMsInUse(ctx context.Context) ([]string, error) {
	if s.pg != nil { // memory that another host stored loads here only with today's VMM
		return queryAll(ctx, s.read, scanText, `SELECT coalesce(as_json(detail) -> 'shape' ->> 'vmm', '') FROM sessions WHERE owner = ?1 AND owner != ''
			UNION SELECT coalesce(as_json(record) ->> 'vmm', '') FROM vms WHERE owner = ?1`, s.pg.Host)
	}
	return queryAll(ctx, s.read, scanText, `
		SELECT coalesce(detail ->> '$.shape.vmm', detail ->> '$.shape.vmm_dir', '') FROM sessions WHERE owner != ''
		UNION SELECT coalesce(detail ->> '$.shape.vmm', '') FROM snapshots
		UNION SELECT coalesce(record ->> 'vmm', record ->> 'vmm_dir', '') FROM vms`)
}
