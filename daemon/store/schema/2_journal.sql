-- These columns find an agent event (kind 12) without reading its neighbours.
-- step is the number of the field that a conversation's event holds, 0 for any
-- other event, and NULL for one that was written in format 1 and is yet to be
-- indexed. generation is its checkpoint's, and request the id that a caller can
-- ask for it by.
ALTER TABLE events ADD COLUMN step INTEGER;
ALTER TABLE events ADD COLUMN generation INTEGER;
ALTER TABLE events ADD COLUMN request TEXT;

CREATE INDEX events_by_step ON events (session, position, step) WHERE step > 0;
CREATE INDEX events_by_generation ON events (session, position, generation) WHERE generation IS NOT NULL;
CREATE INDEX events_by_request ON events (session, request, position) WHERE request IS NOT NULL;
CREATE INDEX events_unindexed ON events (session, position) WHERE kind = 12 AND step IS NULL;

-- bytes counts each event's body, and 128 for its row and indexes. tenant is
-- NULL once the journal is dropped, until its events have been purged.
CREATE TABLE journals (
  session TEXT PRIMARY KEY,
  tenant  TEXT,
  bytes   INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX journals_by_tenant ON journals (tenant);

INSERT INTO journals
  SELECT session, (SELECT tenant FROM sessions WHERE id = session), sum(length(body) + 128) FROM events GROUP BY session;

-- bytes is the sum of a tenant's journals. max_bytes repeats its quota, so that
-- a check before each step does not read its policies.
CREATE TABLE journal_usage (
  tenant    TEXT    PRIMARY KEY,
  bytes     INTEGER NOT NULL DEFAULT 0,
  max_bytes INTEGER NOT NULL DEFAULT 0
) STRICT, WITHOUT ROWID;

INSERT INTO journal_usage (tenant, bytes) SELECT tenant, sum(bytes) FROM journals WHERE tenant IS NOT NULL GROUP BY tenant;
