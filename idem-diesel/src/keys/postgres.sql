-- PostgreSQL's statements. `$name` is a parameter, and `$table` the table.
--
-- PostgreSQL keeps the plan that it made while a table was small, and that plan scans the table. Under SERIALIZABLE a
-- scan also conflicts with every other key. So no statement of a call leaves the planner that choice:
-- - A write goes through `ON CONFLICT`, which always uses the primary key.
-- - A read asks for the first row, in the key's order, of a join whose size the planner cannot know. Only the index
--   gives that row without reading the rest.
--
-- Citus refuses a write in which a function that reads the clock or the time zone has a column as its argument, or stands in a
-- `CASE`, a `COALESCE` or a `DO UPDATE`. So those take their times from `excluded`, and compute in UTC.

-- name: read
-- The last two columns are in microseconds: how long the record still lives, which is very long if it never expires, and
-- when it was created.
SELECT version, kind, fingerprint, response,
    greatest(least(date_part('epoch', expires_at) - date_part('epoch', statement_timestamp()), 1e9) * 1e6, 0)::int8,
    (date_part('epoch', created_at) * 1e6)::int8
FROM $table, generate_series(1, (SELECT 1))
WHERE scope = $scope AND operation = $operation AND idem_key BETWEEN $key AND $key ${AND tenant = $tenant}
ORDER BY idem_key LIMIT 1;

-- name: claim
-- The table's id keeps the lock of one key apart in two tables.
INSERT INTO $table (scope, operation, idem_key, fingerprint, version, kind, request, created_at, expires_at)
SELECT $scope, $operation, $key, $fingerprint, $version, 'running', $request,
    statement_timestamp(), statement_timestamp() + $ttl * interval '1 microsecond'
WHERE ($has_begun = 1 OR current_setting('idem.begun', true) = 'on')
    AND pg_try_advisory_xact_lock($lock # '$table'::regclass::oid::int8)
ON CONFLICT (scope, operation, idem_key) DO NOTHING
RETURNING 1;

-- name: or_read
-- Around `claim`, this reads the record that is in the way. The outer `LIMIT` skips the read after an insert.
WITH claimed AS ($statement)
SELECT NULL::int2, NULL::text, NULL::bytea, NULL::bytea, NULL::int8, NULL::int8 FROM claimed
UNION ALL (
    SELECT version, kind, fingerprint, response,
        greatest(least(date_part('epoch', expires_at) - date_part('epoch', statement_timestamp()), 1e9) * 1e6, 0)::int8,
        (date_part('epoch', created_at) * 1e6)::int8
    FROM $table, generate_series(1, (SELECT 1))
    WHERE scope = $scope AND operation = $operation AND idem_key BETWEEN $key AND $key
    ORDER BY idem_key LIMIT 1
)
LIMIT 1;

-- name: try_lock
SELECT pg_try_advisory_xact_lock($lock # '$table'::regclass::oid::int8) AS locked;

-- name: claim_locked
-- Citus commits `INSERT .. SELECT` in two phases, so there this follows `try_lock`. It has the endings of `claim_all`.
INSERT INTO $table (scope, operation, idem_key, fingerprint, version, kind, request, created_at, expires_at${, tenant})
VALUES ($scope, $operation, $key, $fingerprint, $version, 'running', $request,
    statement_timestamp(), statement_timestamp() + $ttl * interval '1 microsecond'${, $tenant})
$statement;

-- name: claim_all
-- Inserts many records, and returns those that it did insert.
INSERT INTO $table (scope, operation, idem_key, fingerprint, version, kind, request, created_at, expires_at)
SELECT scope, $operation, idem_key, fingerprint, $version, 'running', request,
    statement_timestamp(), statement_timestamp() + $ttl * interval '1 microsecond'
FROM unnest($scopes, $keys, $fingerprints, $requests, $locks) AS calls (scope, idem_key, fingerprint, request, lock)
WHERE ($has_begun = 1 OR current_setting('idem.begun', true) = 'on')
    AND pg_try_advisory_xact_lock(lock # '$table'::regclass::oid::int8)
$statement
RETURNING scope, idem_key;

-- name: keep_old_record
-- One ending of `claim_all`.
ON CONFLICT (scope, operation, idem_key${, tenant}) DO NOTHING;

-- name: replace_expired_record
-- The other ending of `claim_all`.
ON CONFLICT (scope, operation, idem_key${, tenant}) DO UPDATE
SET (fingerprint, version, kind, response, request, created_at, expires_at) = (
    excluded.fingerprint, excluded.version, 'running', NULL, excluded.request, excluded.created_at, excluded.expires_at
)
WHERE ($table.expires_at <= excluded.created_at OR $table.kind = 'deleted') AND $table.kind <> 'running'
    AND (date_part('epoch', timezone('UTC', $table.created_at)) * 1e6)::int8 = ANY ($replaced);

-- name: read_all
-- One row for each key, in order: whether its lock is ours, and its record.
SELECT pg_try_advisory_xact_lock(lock # '$table'::regclass::oid::int8) AS locked, record.*
FROM unnest($scopes, $keys, $locks) WITH ORDINALITY AS calls (scope, idem_key, lock, number)
LEFT JOIN LATERAL (
    SELECT version, kind, fingerprint, response,
        greatest(least(date_part('epoch', expires_at) - date_part('epoch', statement_timestamp()), 1e9) * 1e6, 0)::int8,
        (date_part('epoch', created_at) * 1e6)::int8
    FROM $table, generate_series(1, (SELECT 1))
    WHERE scope = calls.scope AND operation = $operation AND idem_key BETWEEN calls.idem_key AND calls.idem_key
    ORDER BY idem_key LIMIT 1
) AS record ON true
ORDER BY number;

-- name: take_large_round_slot
-- All sessions share one table of locks. Each slot stands for 256 places, and together they stand for a quarter.
SELECT EXISTS (
    SELECT FROM generate_series(
        1, current_setting('max_connections')::int * current_setting('max_locks_per_transaction')::int / 1024
    ) AS slot
    WHERE pg_try_advisory_xact_lock(1768187245, slot)
);

-- name: store
-- If the record is gone or no longer running, the row gets version 0, and this divides by zero. Only an error can stop a
-- COMMIT that is already on its way.
-- The ttl counts from now, unless that moves it by less than 1%, which spares the indexes.
INSERT INTO $table AS record (scope, operation, idem_key, version, kind, response, created_at, expires_at${, tenant})
VALUES ($scope, $operation, $key, 0, $kind, $response,
    statement_timestamp(), statement_timestamp() + $ttl * interval '1 microsecond'${, $tenant})
ON CONFLICT (scope, operation, idem_key${, tenant}) DO UPDATE
SET kind = excluded.kind, response = excluded.response, expires_at = CASE
    WHEN excluded.created_at - record.created_at > $ttl * interval '1 microsecond' / 100
    THEN excluded.expires_at ELSE record.expires_at END,
    version = CASE WHEN record.kind = 'running' THEN record.version ELSE 0 END
RETURNING 1 / version;

-- name: require_stored
-- With `store`. This also divides by zero if a trigger has skipped the write.
WITH stored AS ($statement) SELECT 1 / count(*) FROM stored;

-- name: store_all
-- Like `store`, for many records. Divides by zero unless it finds them all.
WITH stored AS (
    INSERT INTO $table AS record (scope, operation, idem_key, version, kind, response, created_at)
    SELECT scope, $operation, idem_key, 0, kind, response, statement_timestamp()
    FROM unnest($scopes, $keys, $kinds, $responses) AS calls (scope, idem_key, kind, response)
    ON CONFLICT (scope, operation, idem_key) DO UPDATE
    SET kind = excluded.kind, response = excluded.response, expires_at = CASE
        WHEN statement_timestamp() > record.created_at + $ttl * interval '1 microsecond' / 100
        THEN statement_timestamp() + $ttl * interval '1 microsecond' ELSE record.expires_at END
    WHERE record.kind = 'running'
    RETURNING version
)
SELECT 1 / (count(*) = cardinality($keys))::int FROM stored WHERE version <> 0;

-- name: avoid_scans
-- A DELETE has no form that forces the index.
SET LOCAL enable_seqscan = off;

-- name: lookup
SELECT scope, operation, idem_key, version, kind, fingerprint, response, request,
    (extract(epoch FROM created_at) * 1000000)::int8, (extract(epoch FROM expires_at) * 1000000)::int8,
    expires_at <= statement_timestamp()
FROM $table, generate_series(1, (SELECT 1))
WHERE scope = $scope AND operation = $operation AND idem_key BETWEEN $key AND $key AND kind <> 'deleted'
    ${AND tenant = $tenant}
ORDER BY idem_key LIMIT 1;

-- name: list
SELECT scope, operation, idem_key, version, kind, fingerprint, response, request,
    (extract(epoch FROM created_at) * 1000000)::int8, (extract(epoch FROM expires_at) * 1000000)::int8,
    expires_at <= statement_timestamp()
FROM $table
WHERE scope = $scope AND (operation, idem_key) > ($operation, $key) AND kind <> 'deleted' ${AND tenant = $tenant}
ORDER BY operation, idem_key LIMIT $limit;

-- name: find
SELECT scope, operation, idem_key, version, kind, fingerprint, response, request,
    (extract(epoch FROM created_at) * 1000000)::int8, (extract(epoch FROM expires_at) * 1000000)::int8,
    expires_at <= statement_timestamp()
FROM $table WHERE idem_key IN ($as_given, $as_string, $as_trimmed, $in_lower_case) AND scope <> '' AND kind <> 'deleted'
ORDER BY created_at DESC LIMIT $limit;

-- name: end_run
UPDATE $table SET version = $version, fingerprint = $fingerprint, kind = $kind, response = $response, request = $request,
    expires_at = statement_timestamp() + $ttl * interval '1 microsecond'
WHERE scope = $scope AND operation = $operation AND idem_key = $key AND kind = 'steps' AND response = $run_bytes
    ${AND tenant = $tenant};

-- name: created_at_or_own
coalesce(timezone('UTC', 'epoch'::timestamp + $created_at * interval '1 microsecond'), created_at);

-- name: erase_page
-- Partitions reuse a `ctid`, so this and the next repeat their condition outside.
WITH deleted AS (
    DELETE FROM $table WHERE scope = $scope ${AND tenant = $tenant} AND ctid = ANY (ARRAY(
        SELECT ctid FROM $table
        WHERE scope = $scope AND (operation, idem_key) > ($after_operation, $after_key) ${AND tenant = $tenant}
            AND kind <> 'steps' AND ($spares_running = 0 OR kind <> 'running')
        ORDER BY operation, idem_key LIMIT $limit FOR UPDATE
    ))
    RETURNING operation, idem_key
)
SELECT count(*) OVER (), NULL::int8, '', operation, idem_key FROM deleted
ORDER BY operation DESC, idem_key DESC LIMIT 1;

-- name: purge_page
-- A record of an operation that gives out downstream keys becomes a marker. Any other is deleted.
WITH page AS (
    SELECT ctid, expires_at FROM $table
    WHERE expires_at >= coalesce('epoch'::timestamptz + $after_expiry * interval '1 microsecond', '-infinity')
        AND expires_at <= statement_timestamp() AND kind <> 'running'
    ORDER BY expires_at LIMIT $limit FOR UPDATE SKIP LOCKED
), downstream AS (
    SELECT operation FROM $table WHERE scope = '' AND kind = 'downstream'
), marked AS (
    UPDATE $table SET $marker
    WHERE (expires_at <= statement_timestamp()) IS TRUE AND kind <> 'running' AND ctid = ANY (ARRAY(SELECT ctid FROM page))
        AND (kind <> 'deleted' AND operation IN (TABLE downstream)) IS TRUE
    RETURNING 1
), deleted AS (
    DELETE FROM $table
    WHERE (expires_at <= statement_timestamp()) IS TRUE AND kind <> 'running' AND ctid = ANY (ARRAY(SELECT ctid FROM page))
        AND (kind <> 'deleted' AND operation IN (TABLE downstream)) IS FALSE
    RETURNING 1
)
SELECT (SELECT count(*) FROM marked) + (SELECT count(*) FROM deleted),
    (extract(epoch FROM max(expires_at) FILTER (WHERE isfinite(expires_at))) * 1000000)::int8, '', '', ''
FROM page;

-- name: age
UPDATE $table
SET created_at = timezone('UTC', timezone('UTC', created_at) - $age * interval '1 microsecond'),
    expires_at = timezone('UTC', timezone('UTC', expires_at) - $age * interval '1 microsecond');

-- name: table_id
-- A physical copy has the original's identifier, and only the server's start tells the two apart.
SELECT concat_ws(' ', system_identifier, extract(epoch FROM pg_postmaster_start_time()), current_database(), '$table'::regclass::oid)
FROM pg_control_system();

-- name: is_installed
SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
WHERE relname = '$table_name' AND nspname = coalesce(nullif('$table_schema', ''), current_schema());

-- name: other_table
-- A table of this name that the search path finds in another schema, and that we may read.
SELECT nspname || '.' || relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE c.oid = to_regclass('$table') AND '$table_schema' = '' AND nspname <> current_schema()
    AND has_table_privilege(c.oid, 'SELECT');

-- name: facts
SELECT concat('column ', attname, ' ', format_type(atttypid, atttypmod), ' COLLATE ' || nullif(collname, 'default'))
FROM pg_attribute LEFT JOIN pg_collation c ON c.oid = attcollation WHERE attrelid = to_regclass('$table')
UNION ALL SELECT lower(pg_get_constraintdef(oid)) FROM pg_constraint WHERE conrelid = to_regclass('$table')
UNION ALL SELECT 'logged storage' FROM pg_class WHERE oid = to_regclass('$table') AND relpersistence = 'p';
