-- What each of a session's VMs has used, from since until until, in Unix nanoseconds.
-- Rows outlive their sessions, for billing.
CREATE TABLE vm_usage (
  session  TEXT    NOT NULL REFERENCES metered_sessions ON DELETE CASCADE,
  vm       TEXT    NOT NULL,
  since    INTEGER NOT NULL,
  until    INTEGER NOT NULL,
  cpu_ns   INTEGER NOT NULL,
  sent     INTEGER NOT NULL,
  received INTEGER NOT NULL,
  PRIMARY KEY (session, vm)
) STRICT, WITHOUT ROWID;

-- labels is a JSON object, and until the latest of the session's in vm_usage.
CREATE TABLE metered_sessions (
  session      TEXT    PRIMARY KEY,
  tenant       TEXT    NOT NULL,
  vcpus        INTEGER NOT NULL,
  memory_bytes INTEGER NOT NULL,
  labels       TEXT    NOT NULL,
  until        INTEGER NOT NULL
) STRICT;
CREATE INDEX metered_sessions_by_tenant ON metered_sessions (tenant, session);
CREATE INDEX metered_sessions_by_age ON metered_sessions (until);
