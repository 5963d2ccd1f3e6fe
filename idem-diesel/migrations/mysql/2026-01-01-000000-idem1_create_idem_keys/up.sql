-- For MySQL and MariaDB. Times are in UTC.
CREATE TABLE IF NOT EXISTS idem_keys (
    scope       VARBINARY(255) NOT NULL,
    operation   VARBINARY(255) NOT NULL,
    idem_key    VARBINARY(1024) NOT NULL,
    fingerprint VARBINARY(32),
    version     SMALLINT NOT NULL,
    kind        VARCHAR(16) NOT NULL,
    response    LONGBLOB,
    request     LONGTEXT,
    created_at  DATETIME(6) NOT NULL,
    expires_at  DATETIME(6),
    PRIMARY KEY (scope, operation, idem_key),
    KEY idem_keys_expiry (expires_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
