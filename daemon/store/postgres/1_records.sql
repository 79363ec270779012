-- The tables that SQLite has too. ../schema says what their columns hold.
-- Text that is listed in order sorts by its bytes, as it does there.

CREATE TABLE tenants (
  name TEXT COLLATE "C" PRIMARY KEY,
  body BYTEA NOT NULL
);
INSERT INTO tenants VALUES ('default', '');

-- A \u0000 anywhere in a document makes PostgreSQL refuse all of it.
CREATE FUNCTION as_json(document TEXT) RETURNS JSON LANGUAGE sql IMMUTABLE
  RETURN replace(document, '\u0000', '\ufffd')::json;

-- These three are SQLite's.
CREATE FUNCTION max(a BIGINT, b BIGINT) RETURNS BIGINT LANGUAGE sql IMMUTABLE RETURN greatest(a, b);
CREATE FUNCTION min(a BIGINT, b BIGINT) RETURNS BIGINT LANGUAGE sql IMMUTABLE RETURN least(a, b);
CREATE FUNCTION json_each(document TEXT) RETURNS TABLE (key TEXT, value TEXT) LANGUAGE sql IMMUTABLE AS $$
  SELECT * FROM json_each_text(CASE WHEN document LIKE '{%' THEN as_json(document) END)
  UNION ALL
  SELECT NULL, * FROM json_array_elements_text(CASE WHEN document LIKE '[%' THEN as_json(document) END)
$$;

-- owner is a host's id. host is the same, but stays once the session holds nothing: only that
-- host may add to the journal. epoch rises with each move, and arrived says that the host has
-- taken the session up since. The three sizes are what the tenant is charged now.
CREATE TABLE sessions (
  sequence            BIGINT  GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  id                  TEXT    COLLATE "C" NOT NULL UNIQUE,
  tenant              TEXT    NOT NULL,
  owner               TEXT    NOT NULL,
  state               INTEGER NOT NULL,
  end_time            BIGINT,
  idempotency_key     TEXT,
  info                BYTEA   NOT NULL,
  detail              TEXT    NOT NULL,
  paused_memory_bytes BIGINT  NOT NULL DEFAULT 0,
  baseline_bytes      BIGINT  NOT NULL DEFAULT 0,
  fork_request        TEXT,
  fork_count          INTEGER,
  host                TEXT    NOT NULL,
  epoch               BIGINT  NOT NULL DEFAULT 0,
  arrived             BOOLEAN NOT NULL DEFAULT true,
  vcpus               BIGINT  NOT NULL DEFAULT 0,
  memory_bytes        BIGINT  NOT NULL DEFAULT 0,
  disk_bytes          BIGINT  NOT NULL DEFAULT 0,
  image               TEXT    GENERATED ALWAYS AS (as_json(detail) -> 'shape' ->> 'image_digest') STORED
);
CREATE UNIQUE INDEX sessions_by_key ON sessions (tenant, idempotency_key) WHERE idempotency_key IS NOT NULL;
CREATE INDEX sessions_by_owner ON sessions (owner) WHERE owner != '';
CREATE INDEX sessions_arriving ON sessions (owner) WHERE NOT arrived;
CREATE INDEX sessions_by_image ON sessions (image) WHERE owner != '';
CREATE INDEX sessions_by_end ON sessions (end_time) WHERE end_time IS NOT NULL;
CREATE INDEX sessions_by_fork ON sessions (fork_request) WHERE fork_request IS NOT NULL;
CREATE INDEX sessions_in_order ON sessions (tenant, sequence);
CREATE INDEX live_sessions_in_order ON sessions (tenant, sequence) WHERE state != 5;

CREATE TABLE vms (
  id     TEXT PRIMARY KEY,
  owner  TEXT NOT NULL,
  folder TEXT NOT NULL,
  record TEXT NOT NULL,
  rowid  BIGINT GENERATED ALWAYS AS IDENTITY
);
CREATE INDEX vms_by_owner ON vms (owner);

CREATE TABLE api_keys (
  id      TEXT    COLLATE "C" PRIMARY KEY,
  hash    BYTEA   NOT NULL UNIQUE,
  tenant  TEXT    NOT NULL REFERENCES tenants ON DELETE CASCADE,
  scope   INTEGER NOT NULL,
  label   TEXT    NOT NULL,
  created BIGINT  NOT NULL,
  expires BIGINT,
  session TEXT    COLLATE "C" REFERENCES sessions (id) ON DELETE CASCADE
);
CREATE INDEX api_keys_by_tenant ON api_keys (tenant, coalesce(session, ''));
CREATE INDEX api_keys_by_session ON api_keys (session);
CREATE INDEX api_keys_by_expiry ON api_keys (expires) WHERE expires IS NOT NULL;

CREATE TABLE sign_ins (
  hash    BYTEA  PRIMARY KEY,
  key_id  TEXT   COLLATE "C" NOT NULL REFERENCES api_keys ON DELETE CASCADE,
  expires BIGINT NOT NULL
);
CREATE INDEX sign_ins_by_key ON sign_ins (key_id, expires);

CREATE TABLE secrets (
  tenant  TEXT   NOT NULL REFERENCES tenants ON DELETE CASCADE,
  name    TEXT   COLLATE "C" NOT NULL,
  version BIGINT NOT NULL,
  updated BIGINT NOT NULL,
  sealed  BYTEA  NOT NULL,
  PRIMARY KEY (tenant, name)
);

CREATE TABLE model_usage (
  tenant      TEXT   NOT NULL,
  session     TEXT   COLLATE "C" NOT NULL,
  model       TEXT   COLLATE "C" NOT NULL,
  hour        BIGINT NOT NULL,
  input       BIGINT NOT NULL,
  output      BIGINT NOT NULL,
  cache_read  BIGINT NOT NULL,
  cache_write BIGINT NOT NULL,
  cost_usd    DOUBLE PRECISION NOT NULL,
  PRIMARY KEY (tenant, session, model, hour)
);

CREATE TABLE e2b_grants (
  session TEXT COLLATE "C" NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
  key_id  TEXT COLLATE "C" NOT NULL REFERENCES api_keys ON DELETE CASCADE,
  PRIMARY KEY (session, key_id)
);
CREATE INDEX e2b_grants_by_key ON e2b_grants (key_id);

CREATE TABLE e2b_pauses (
  session TEXT    COLLATE "C" PRIMARY KEY REFERENCES sessions (id) ON DELETE CASCADE,
  cold    BOOLEAN NOT NULL
);

CREATE TABLE events (
  session    TEXT    COLLATE "C" NOT NULL,
  position   BIGINT  NOT NULL,
  kind       INTEGER NOT NULL,
  body       BYTEA   NOT NULL,
  step       INTEGER NOT NULL,
  generation BIGINT,
  request    TEXT,
  PRIMARY KEY (session, position)
);
CREATE INDEX events_by_kind ON events (session, kind, position) WHERE kind != 8;
CREATE INDEX events_by_step ON events (session, position, step) WHERE step > 0;
CREATE INDEX events_by_generation ON events (session, position, generation) WHERE generation IS NOT NULL;
CREATE INDEX events_by_request ON events (session, request, position) WHERE request IS NOT NULL;

CREATE TABLE journals (
  session TEXT   COLLATE "C" PRIMARY KEY,
  tenant  TEXT,
  bytes   BIGINT NOT NULL
);
CREATE INDEX journals_by_tenant ON journals (tenant);

-- A tenant's sum is spread over slots, so that its sessions do not all wait for one row's lock.
CREATE TABLE journal_usage (
  tenant    TEXT    NOT NULL,
  slot      INTEGER NOT NULL DEFAULT 0,
  bytes     BIGINT  NOT NULL DEFAULT 0,
  max_bytes BIGINT  NOT NULL DEFAULT 0,
  PRIMARY KEY (tenant, slot)
);

CREATE FUNCTION count_journal() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO journal_usage AS u (tenant, slot, bytes)
    SELECT coalesce(NEW.tenant, OLD.tenant), hashtext(NEW.session) & 63, CASE WHEN NEW.tenant IS NULL THEN 0 ELSE NEW.bytes END - coalesce(OLD.bytes, 0)
    WHERE OLD.tenant IS NOT NULL OR OLD.session IS NULL AND NEW.tenant IS NOT NULL
    ON CONFLICT (tenant, slot) DO UPDATE SET bytes = u.bytes + excluded.bytes;
  RETURN NULL;
END $$;
CREATE TRIGGER count_journal AFTER INSERT OR UPDATE ON journals FOR EACH ROW EXECUTE FUNCTION count_journal();

CREATE TABLE names (
  session  TEXT    NOT NULL,
  position INTEGER NOT NULL,
  name     TEXT    NOT NULL,
  PRIMARY KEY (session, position)
);

CREATE TABLE processes (
  session    TEXT    NOT NULL,
  id         TEXT    COLLATE "C" NOT NULL,
  generation BIGINT  NOT NULL,
  exited     INTEGER NOT NULL DEFAULT 0,
  PRIMARY KEY (session, id)
);

CREATE TABLE gateways (
  session  TEXT   PRIMARY KEY,
  sequence BIGINT NOT NULL,
  openings TEXT   NOT NULL
);

CREATE TABLE snapshots (
  sequence BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  id       TEXT   COLLATE "C" NOT NULL UNIQUE,
  tenant   TEXT   NOT NULL,
  session  TEXT   COLLATE "C" NOT NULL,
  name     TEXT,
  state    TEXT   NOT NULL,
  step     BIGINT,
  task     BIGINT NOT NULL,
  bytes    BIGINT NOT NULL,
  info     BYTEA  NOT NULL,
  detail   TEXT   NOT NULL,
  image    TEXT   GENERATED ALWAYS AS (as_json(detail) -> 'shape' ->> 'image_digest') STORED,
  UNIQUE (tenant, name)
);
CREATE INDEX snapshots_by_tenant ON snapshots (tenant, sequence);
CREATE INDEX snapshots_by_session ON snapshots (session, sequence);
CREATE INDEX snapshots_by_image ON snapshots (image);
CREATE INDEX snapshots_to_remove ON snapshots (sequence) WHERE state = 'removing';

CREATE TABLE links (
  id      TEXT    PRIMARY KEY,
  session TEXT    COLLATE "C" NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
  key_id  TEXT    COLLATE "C" REFERENCES api_keys ON DELETE CASCADE,
  hash    BYTEA,
  port    INTEGER NOT NULL,
  expires BIGINT,
  info    BYTEA   NOT NULL,
  rowid   BIGINT  GENERATED ALWAYS AS IDENTITY
);
CREATE INDEX links_by_session ON links (session, hash);
CREATE INDEX links_by_key ON links (key_id);

CREATE TABLE metered_sessions (
  session      TEXT   COLLATE "C" PRIMARY KEY,
  tenant       TEXT   NOT NULL,
  vcpus        BIGINT NOT NULL,
  memory_bytes BIGINT NOT NULL,
  labels       TEXT   NOT NULL,
  until        BIGINT NOT NULL
);
CREATE INDEX metered_sessions_by_tenant ON metered_sessions (tenant, session);
CREATE INDEX metered_sessions_by_age ON metered_sessions (until);

CREATE TABLE vm_usage (
  session  TEXT   COLLATE "C" NOT NULL REFERENCES metered_sessions ON DELETE CASCADE,
  vm       TEXT   NOT NULL,
  since    BIGINT NOT NULL,
  until    BIGINT NOT NULL,
  cpu_ns   BIGINT NOT NULL,
  sent     BIGINT NOT NULL,
  received BIGINT NOT NULL,
  PRIMARY KEY (session, vm)
);

CREATE TABLE webhooks (
  id         TEXT   PRIMARY KEY,
  tenant     TEXT   NOT NULL REFERENCES tenants ON DELETE CASCADE,
  url        TEXT   NOT NULL,
  types      TEXT   NOT NULL,
  sealed     BYTEA  NOT NULL,
  created    BIGINT NOT NULL,
  waiting    BIGINT NOT NULL DEFAULT 0,
  dropped    BIGINT NOT NULL DEFAULT 0,
  last_error TEXT   NOT NULL DEFAULT '',
  rowid      BIGINT GENERATED ALWAYS AS IDENTITY
);
CREATE INDEX webhooks_by_tenant ON webhooks (tenant);

CREATE TABLE webhook_messages (
  webhook  TEXT    NOT NULL REFERENCES webhooks ON DELETE CASCADE,
  session  TEXT    NOT NULL,
  position BIGINT  NOT NULL,
  event    BYTEA   NOT NULL,
  attempts INTEGER NOT NULL DEFAULT 0,
  due      BIGINT  NOT NULL,
  PRIMARY KEY (webhook, session, position)
);
CREATE INDEX webhook_messages_by_due ON webhook_messages (webhook, due);

CREATE TABLE builds (
  session TEXT   COLLATE "C" PRIMARY KEY,
  tenant  TEXT   NOT NULL REFERENCES tenants ON DELETE CASCADE,
  started BIGINT NOT NULL,
  info    BYTEA  NOT NULL,
  log     BYTEA  NOT NULL
);
CREATE INDEX builds_by_tenant ON builds (tenant, started);
