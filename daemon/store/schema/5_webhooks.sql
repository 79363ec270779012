-- types is a JSON list. sealed is the signing secret, as in secrets. Times are in Unix nanoseconds.
CREATE TABLE webhooks (
  id         TEXT    PRIMARY KEY,
  tenant     TEXT    NOT NULL REFERENCES tenants ON DELETE CASCADE,
  url        TEXT    NOT NULL,
  types      TEXT    NOT NULL,
  sealed     BLOB    NOT NULL,
  created    INTEGER NOT NULL,
  waiting    INTEGER NOT NULL DEFAULT 0,
  dropped    INTEGER NOT NULL DEFAULT 0,
  last_error TEXT    NOT NULL DEFAULT ''
) STRICT;
CREATE INDEX webhooks_by_tenant ON webhooks (tenant);

-- What is yet to be delivered. event is a glovebox.v1.Event.
CREATE TABLE webhook_messages (
  webhook  TEXT    NOT NULL REFERENCES webhooks ON DELETE CASCADE,
  session  TEXT    NOT NULL,
  position INTEGER NOT NULL,
  event    BLOB    NOT NULL,
  attempts INTEGER NOT NULL DEFAULT 0,
  due      INTEGER NOT NULL,
  PRIMARY KEY (webhook, session, position)
) STRICT;
CREATE INDEX webhook_messages_by_due ON webhook_messages (webhook, due);
