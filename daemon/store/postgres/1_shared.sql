-- The tables that only a fleet has. Their times are by the database's clock.

-- Each write stores a token, so that one whose commit was not answered is never made twice.
CREATE TABLE commits (
  token TEXT        COLLATE "C" PRIMARY KEY,
  at    TIMESTAMPTZ NOT NULL DEFAULT now()
);

-- role is 'api' or 'host', and report a glovebox.v1.Host. boot is the kernel's boot id, and
-- term is new with each join. A member may act until lease_end, and is given up at lost_at.
CREATE TABLE members (
  id        TEXT        COLLATE "C" PRIMARY KEY,
  role      TEXT        NOT NULL,
  name      TEXT        COLLATE "C" NOT NULL,
  address   TEXT        NOT NULL,
  boot      TEXT        NOT NULL,
  term      TEXT        NOT NULL,
  ready     BOOLEAN     NOT NULL DEFAULT false,
  cordon    TEXT        NOT NULL DEFAULT '',
  joined    TIMESTAMPTZ NOT NULL,
  seen      TIMESTAMPTZ NOT NULL,
  lease_end TIMESTAMPTZ NOT NULL,
  lost_at   TIMESTAMPTZ NOT NULL,
  report    BYTEA       NOT NULL DEFAULT ''
) WITH (fillfactor = 50);

-- The keys that the fleet's data is encrypted with, by their files' names.
CREATE TABLE key_digests (
  name   TEXT  PRIMARY KEY,
  digest BYTEA NOT NULL
);

-- How many calls a replica has admitted for a tenant since it started, and its open streams.
CREATE TABLE calls (
  replica TEXT   COLLATE "C" NOT NULL REFERENCES members ON DELETE CASCADE,
  tenant  TEXT   NOT NULL,
  total   BIGINT NOT NULL,
  streams BIGINT NOT NULL,
  PRIMARY KEY (replica, tenant)
) WITH (fillfactor = 50);

-- It rises with each change of a tenant, so that a member need not read them all to find none.
CREATE TABLE tenant_changes (count BIGINT NOT NULL);
INSERT INTO tenant_changes VALUES (0);

CREATE FUNCTION count_tenant_change() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
  UPDATE tenant_changes SET count = count + 1;
  RETURN NULL;
END $$;
CREATE TRIGGER count_tenant_change AFTER INSERT OR UPDATE OR DELETE ON tenants EXECUTE FUNCTION count_tenant_change();

-- The sums of a tenant's sessions and snapshots. A transaction that changes one has the row's
-- lock until it ends, so what it reads here is exact.
CREATE TABLE charges (
  tenant              TEXT   PRIMARY KEY,
  sessions            BIGINT NOT NULL DEFAULT 0,
  vcpus               BIGINT NOT NULL DEFAULT 0,
  memory_bytes        BIGINT NOT NULL DEFAULT 0,
  disk_bytes          BIGINT NOT NULL DEFAULT 0,
  paused_memory_bytes BIGINT NOT NULL DEFAULT 0,
  baseline_bytes      BIGINT NOT NULL DEFAULT 0,
  snapshot_bytes      BIGINT NOT NULL DEFAULT 0
) WITH (fillfactor = 50);

CREATE FUNCTION charge_session() RETURNS TRIGGER LANGUAGE plpgsql AS $$
DECLARE
  was BIGINT := coalesce((OLD.state != 5)::int, 0);
  has BIGINT := coalesce((NEW.state != 5)::int, 0);
BEGIN
  INSERT INTO charges AS c
    SELECT * FROM (VALUES (coalesce(NEW.tenant, OLD.tenant), has - was,
      has * coalesce(NEW.vcpus, 0) - was * coalesce(OLD.vcpus, 0),
      has * coalesce(NEW.memory_bytes, 0) - was * coalesce(OLD.memory_bytes, 0),
      has * coalesce(NEW.disk_bytes, 0) - was * coalesce(OLD.disk_bytes, 0),
      has * coalesce(NEW.paused_memory_bytes, 0) - was * coalesce(OLD.paused_memory_bytes, 0),
      has * coalesce(NEW.baseline_bytes, 0) - was * coalesce(OLD.baseline_bytes, 0))) more (tenant, a, b, c, d, e, f)
    WHERE (a, b, more.c, d, e, f) != (0, 0, 0, 0, 0, 0)
    ON CONFLICT (tenant) DO UPDATE SET sessions = c.sessions + excluded.sessions, vcpus = c.vcpus + excluded.vcpus,
      memory_bytes = c.memory_bytes + excluded.memory_bytes, disk_bytes = c.disk_bytes + excluded.disk_bytes,
      paused_memory_bytes = c.paused_memory_bytes + excluded.paused_memory_bytes, baseline_bytes = c.baseline_bytes + excluded.baseline_bytes;
  RETURN NULL;
END $$;
CREATE TRIGGER charge_session AFTER INSERT OR DELETE OR UPDATE OF state ON sessions FOR EACH ROW EXECUTE FUNCTION charge_session();

CREATE FUNCTION charge_snapshot() RETURNS TRIGGER LANGUAGE plpgsql AS $$
DECLARE
  more BIGINT := CASE WHEN NEW.state = 'ready' THEN NEW.bytes ELSE 0 END - CASE WHEN OLD.state = 'ready' THEN OLD.bytes ELSE 0 END;
BEGIN
  INSERT INTO charges AS c (tenant, snapshot_bytes) SELECT coalesce(NEW.tenant, OLD.tenant), more WHERE more != 0
    ON CONFLICT (tenant) DO UPDATE SET snapshot_bytes = c.snapshot_bytes + more;
  RETURN NULL;
END $$;
CREATE TRIGGER charge_snapshot AFTER INSERT OR UPDATE OR DELETE ON snapshots FOR EACH ROW EXECUTE FUNCTION charge_snapshot();

-- The approvals that wait. body is a glovebox.v1.Approval.
CREATE TABLE approvals (
  id      TEXT   PRIMARY KEY,
  session TEXT   COLLATE "C" NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
  tenant  TEXT   NOT NULL,
  expires BIGINT NOT NULL,
  body    BYTEA  NOT NULL
);
CREATE INDEX approvals_by_session ON approvals (session);
CREATE INDEX approvals_by_tenant ON approvals (tenant, expires);

-- The last minutes of what watchers are told. It has a glovebox.v1.Session, or an approval's
-- glovebox.v1.Event. Rows commit in any order, so a reader goes by their transactions.
CREATE TABLE changes (
  sequence BIGINT      GENERATED ALWAYS AS IDENTITY,
  xid      XID8        NOT NULL DEFAULT pg_current_xact_id(),
  at       TIMESTAMPTZ NOT NULL DEFAULT now(),
  tenant   TEXT        NOT NULL,
  session  BYTEA,
  event    BYTEA
);
CREATE INDEX changes_by_tenant ON changes (tenant, xid);

-- record is JSON that package images reads. A shared image has the empty tenant.
CREATE TABLE images (
  tenant TEXT NOT NULL,
  name   TEXT COLLATE "C" NOT NULL,
  digest TEXT COLLATE "C" NOT NULL,
  record TEXT NOT NULL,
  PRIMARY KEY (tenant, name)
);
CREATE INDEX images_by_digest ON images (digest);

-- holder is a session's id, a snapshot's, or an image's digest. manifest is JSON that package
-- objects reads, and is NULL until the first upload is whole. detail is the holder's own JSON.
CREATE TABLE uploads (
  holder       TEXT        COLLATE "C" PRIMARY KEY,
  touched      TIMESTAMPTZ NOT NULL DEFAULT now(),
  machine_type TEXT        NOT NULL DEFAULT '',
  bytes        BIGINT      NOT NULL DEFAULT 0,
  manifest     TEXT,
  detail       TEXT        NOT NULL DEFAULT ''
);

-- One object each. A row is stored before its object and removed after it. An object's name has
-- the id, so that removing a doomed one cannot touch a later one with the same content.
CREATE TABLE chunks (
  id     BIGINT  GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  hash   BYTEA   NOT NULL,
  bytes  BIGINT  NOT NULL,
  stored BOOLEAN NOT NULL DEFAULT false,
  doomed BOOLEAN NOT NULL DEFAULT false
);
CREATE UNIQUE INDEX chunks_by_hash ON chunks (hash) WHERE NOT doomed;
CREATE INDEX chunks_doomed ON chunks (id) WHERE doomed;

CREATE TABLE chunk_uses (
  holder TEXT   COLLATE "C" NOT NULL REFERENCES uploads ON DELETE CASCADE,
  chunk  BIGINT NOT NULL REFERENCES chunks,
  PRIMARY KEY (holder, chunk)
);
CREATE INDEX chunk_uses_by_chunk ON chunk_uses (chunk);

-- A chunk that has lost a use, and so may have none.
CREATE TABLE released_chunks (
  chunk BIGINT      NOT NULL,
  at    TIMESTAMPTZ NOT NULL DEFAULT now()
);
CREATE INDEX released_chunks_by_age ON released_chunks (at);
CREATE INDEX released_chunks_by_chunk ON released_chunks (chunk);

CREATE FUNCTION release_chunks() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO released_chunks SELECT chunk FROM removed;
  RETURN NULL;
END $$;
CREATE TRIGGER release_chunks AFTER DELETE ON chunk_uses REFERENCING OLD TABLE AS removed EXECUTE FUNCTION release_chunks();
