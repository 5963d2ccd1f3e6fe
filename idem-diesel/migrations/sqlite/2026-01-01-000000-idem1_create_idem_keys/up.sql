-- Times are microseconds since 1970, in UTC.
CREATE TABLE IF NOT EXISTS idem_keys (
    scope       TEXT NOT NULL,
    operation   TEXT NOT NULL,
    idem_key    TEXT NOT NULL,
    fingerprint BLOB,
    version     INTEGER NOT NULL,
    kind        TEXT NOT NULL,
    request     TEXT,
    created_at  INTEGER NOT NULL,
    expires_at  INTEGER,
    response    BLOB,
    PRIMARY KEY (scope, operation, idem_key)
);

CREATE INDEX IF NOT EXISTS idem_keys_expiry ON idem_keys (expires_at) WHERE expires_at IS NOT NULL;
