-- hash is the SHA-256 of a browser's token, or of a link's code that is yet to be
-- used. expires is in Unix nanoseconds.
CREATE TABLE sign_ins (
  hash    BLOB    PRIMARY KEY,
  key_id  TEXT    NOT NULL REFERENCES api_keys ON DELETE CASCADE,
  expires INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX sign_ins_by_key ON sign_ins (key_id, expires);

-- session is the builder, which the row may outlive. info is a glovebox.v1.BuildRecord.
CREATE TABLE builds (
  session TEXT    PRIMARY KEY,
  tenant  TEXT    NOT NULL REFERENCES tenants ON DELETE CASCADE,
  started INTEGER NOT NULL,
  info    BLOB    NOT NULL,
  log     BLOB    NOT NULL
) STRICT;
CREATE INDEX builds_by_tenant ON builds (tenant, started);
