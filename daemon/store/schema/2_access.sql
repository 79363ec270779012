-- expires is in Unix nanoseconds. A key that is bound to a session lasts no longer than its record.
ALTER TABLE api_keys ADD COLUMN expires INTEGER;
ALTER TABLE api_keys ADD COLUMN session TEXT REFERENCES sessions (id) ON DELETE CASCADE;
CREATE INDEX api_keys_by_session ON api_keys (session, tenant);
CREATE INDEX api_keys_by_expiry ON api_keys (expires) WHERE expires IS NOT NULL;
