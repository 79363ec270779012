-- A snapshot's row is stored before its first file and removed after its last.
-- state is 'making', 'ready' or 'removing'. info is a glovebox.v1.Snapshot without
-- its size, which is bytes, and detail is JSON that only the engine reads. A step
-- belongs to the task that began at the offset task of its session's journal.
CREATE TABLE snapshots (
  sequence INTEGER PRIMARY KEY AUTOINCREMENT,
  id       TEXT    NOT NULL UNIQUE,
  tenant   TEXT    NOT NULL,
  session  TEXT    NOT NULL,
  name     TEXT,
  state    TEXT    NOT NULL,
  step     INTEGER,
  task     INTEGER NOT NULL,
  bytes    INTEGER NOT NULL,
  info     BLOB    NOT NULL,
  detail   TEXT    NOT NULL,
  UNIQUE (tenant, name)
) STRICT;
CREATE INDEX snapshots_by_tenant ON snapshots (tenant, sequence);
CREATE INDEX snapshots_by_session ON snapshots (session, sequence);
CREATE INDEX snapshots_to_remove ON snapshots (sequence) WHERE state = 'removing';
