-- What a session keeps on the host's disk beside its own, which its tenant is charged for.
ALTER TABLE sessions ADD COLUMN paused_memory_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN baseline_bytes INTEGER NOT NULL DEFAULT 0;

-- fork_request names the request that forked the session, if that had an id.
-- fork_count is set once every copy of that request runs.
ALTER TABLE sessions ADD COLUMN fork_request TEXT;
ALTER TABLE sessions ADD COLUMN fork_count INTEGER;
CREATE INDEX sessions_by_fork ON sessions (fork_request) WHERE fork_request IS NOT NULL;

-- A list is read in the order of sequence, so no page sorts the rows after it. 5 is ENDED.
CREATE INDEX sessions_in_order ON sessions (tenant, sequence);
CREATE INDEX live_sessions_in_order ON sessions (tenant, sequence) WHERE state != 5;
