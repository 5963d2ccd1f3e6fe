CREATE TABLE IF NOT EXISTS idem_keys (
    scope       text COLLATE "C" NOT NULL,
    operation   text COLLATE "C" NOT NULL,
    idem_key    text COLLATE "C" NOT NULL,
    fingerprint bytea,
    version     smallint NOT NULL,
    kind        text NOT NULL,
    response    bytea,
    request     text,
    created_at  timestamptz NOT NULL,
    expires_at  timestamptz,
    PRIMARY KEY (scope, operation, idem_key)
);

CREATE INDEX IF NOT EXISTS idem_keys_expiry ON idem_keys (expires_at) WHERE expires_at IS NOT NULL;
