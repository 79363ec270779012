-- How far a session's journal has taken its gateways' events. It is written with
-- those events, so that one which is sent again after a crash is stored once.
-- openings is a JSON object: the journal's offset of each connection or request
-- that has not ended, by the sequence of its opening.
CREATE TABLE gateways (
  session  TEXT PRIMARY KEY,
  sequence INTEGER NOT NULL,
  openings TEXT    NOT NULL
) STRICT, WITHOUT ROWID;
