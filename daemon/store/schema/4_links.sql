-- hash is the SHA-256 of a private link's token, and NULL for a public link. port 0
-- is every port. expires is in Unix nanoseconds, and info is a glovebox.v1.Link.
CREATE TABLE links (
  id      TEXT    PRIMARY KEY,
  session TEXT    NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
  key_id  TEXT    REFERENCES api_keys ON DELETE CASCADE,
  hash    BLOB,
  port    INTEGER NOT NULL,
  expires INTEGER,
  info    BLOB    NOT NULL
) STRICT;
CREATE INDEX links_by_session ON links (session, hash);
CREATE INDEX links_by_key ON links (key_id);
