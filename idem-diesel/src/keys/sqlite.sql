-- SQLite's statements. `$name` is a parameter, `$table` the table, and `$now` the microseconds since 1970.

-- name: read
SELECT version, kind, fingerprint, response, CAST(expires_at - $now AS INTEGER), CAST(created_at AS INTEGER)
FROM $table WHERE scope = $scope AND operation = $operation AND idem_key = $key;

-- name: delete_expired
DELETE FROM $table WHERE scope = $scope AND operation = $operation AND idem_key = $key
    AND (expires_at <= $now OR kind = 'deleted') AND CAST(created_at AS INTEGER) = $replaces;

-- name: claim
-- The clock counts whole milliseconds, and two uses of a key must differ in `created_at`.
INSERT INTO $table (scope, operation, idem_key, fingerprint, version, kind, request, created_at, expires_at)
VALUES ($scope, $operation, $key, $fingerprint, $version, 'running', $request, max($now, ifnull($replaces + 1, 0)), $now + $ttl)
ON CONFLICT (scope, operation, idem_key) DO NOTHING;

-- name: store
UPDATE $table SET kind = $kind, response = $response, expires_at = $now + $ttl
WHERE scope = $scope AND operation = $operation AND idem_key = $key AND kind = 'running';

-- name: store_keeping_expiry
-- Hits no row if `store` would move the expiry by 1% of the ttl or more. Setting it makes SQLite rewrite its index.
UPDATE $table SET kind = $kind, response = $response
WHERE scope = $scope AND operation = $operation AND idem_key = $key AND kind = 'running'
    AND ($ttl IS NULL OR $now < created_at + $ttl / 100);

-- name: lookup
SELECT scope, operation, idem_key, version, kind, fingerprint, response, request, created_at, expires_at,
    expires_at <= $now
FROM $table WHERE scope = $scope AND operation = $operation AND idem_key = $key AND kind <> 'deleted';

-- name: list
SELECT scope, operation, idem_key, version, kind, fingerprint, response, request, created_at, expires_at,
    expires_at <= $now
FROM $table WHERE scope = $scope AND (operation, idem_key) > ($operation, $key) AND kind <> 'deleted'
ORDER BY operation, idem_key LIMIT $limit;

-- name: find
SELECT scope, operation, idem_key, version, kind, fingerprint, response, request, created_at, expires_at,
    expires_at <= $now
FROM $table WHERE idem_key IN ($as_given, $as_string, $as_trimmed, $in_lower_case) AND scope <> '' AND kind <> 'deleted'
ORDER BY created_at DESC LIMIT $limit;

-- name: end_run
UPDATE $table SET version = $version, fingerprint = $fingerprint, kind = $kind, response = $response, request = $request,
    expires_at = $now + $ttl
WHERE scope = $scope AND operation = $operation AND idem_key = $key AND kind = 'steps' AND response = $run_bytes;

-- name: created_at_or_own
coalesce($created_at, created_at);

-- name: erase_page
DELETE FROM $table WHERE rowid IN (
    SELECT rowid FROM $table
    WHERE scope = $scope AND kind <> 'steps' AND ($spares_running = 0 OR kind <> 'running') LIMIT $limit
);

-- name: delete_page
DELETE FROM $table WHERE $statement;

-- name: mark_page
UPDATE $table SET $marker WHERE $statement;

-- name: purge_page
-- The rows for `delete_page` and `mark_page`: either the expired records that leave a marker, or the rest.
rowid IN (
    SELECT rowid FROM (SELECT rowid, operation, kind FROM $table WHERE expires_at <= $now AND kind <> 'running' LIMIT $limit)
    WHERE $leaves_marker = (
        kind <> 'deleted' AND operation IN (SELECT operation FROM $table WHERE scope = '' AND kind = 'downstream')
    )
);

-- name: age
UPDATE $table
SET created_at = created_at - $age, expires_at = expires_at - $age;

-- name: table_id
-- The database's file, which is empty for one in memory.
SELECT file FROM pragma_database_list WHERE name = coalesce(nullif('$table_schema', ''), 'main');

-- name: is_installed
SELECT 1 FROM pragma_table_info('$table_name', coalesce(nullif('$table_schema', ''), 'main'));

-- name: other_table
-- A table of this name in an attached database.
SELECT d.name || '.$table_name' FROM pragma_database_list d, pragma_table_info('$table_name', d.name)
WHERE '$table_schema' = '' AND d.name <> 'main';

-- name: facts
-- A commit that spans two files is atomic only with a journal on disk, and without a write-ahead log.
WITH journals AS (
    SELECT d.name, d.file, journal_mode FROM pragma_database_list d, pragma_journal_mode(d.name)
    WHERE d.name IN ('main', '$table_schema')
)
SELECT 'column ' || name || ' ' || upper(type) FROM pragma_table_info('$table_name', nullif('$table_schema', ''))
UNION ALL SELECT 'primary key (' || coalesce(group_concat(part, ', '), '') || ')' FROM (
    SELECT c.name || ' COLLATE ' || upper(c.coll) AS part
    FROM pragma_index_list('$table_name', nullif('$table_schema', '')) i,
        pragma_index_xinfo(i.name, nullif('$table_schema', '')) c
    WHERE i.origin = 'pk' AND c.key ORDER BY c.seqno
)
UNION ALL SELECT 'a journal_mode other than OFF and MEMORY' WHERE NOT EXISTS (
    SELECT 1 FROM journals WHERE journal_mode = 'off' OR journal_mode = 'memory' AND file <> ''
)
UNION ALL SELECT 'a journal_mode other than WAL, as it is in an attached database'
WHERE (SELECT count(*) = 1 OR total(journal_mode = 'wal') = 0 FROM journals);
