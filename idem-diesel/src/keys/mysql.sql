-- MySQL's and MariaDB's statements. `$name` is a parameter, and `$table` the table.
--
-- One text is right on both: only MariaDB runs `/*M! .. */`, and only MySQL runs `/*!80000 .. */`.
-- Every query starts with `$echo`, which `Transaction::check_answers_match` explains.

-- name: peek
-- On MySQL this also notices an uncommitted record whose call has already released the named lock.
SELECT CAST($echo AS SIGNED), CAST(@@autocommit AS SIGNED), 0 /*M! + 1 */ AS is_mariadb,
    version, kind, fingerprint, response, TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), expires_at),
    TIMESTAMPDIFF(MICROSECOND, '1970-01-01', created_at)
FROM (SELECT 1) AS one_row LEFT JOIN $table
    ON scope = $scope AND operation = $operation AND idem_key = $key /*M! AND @@tx_isolation <> 'READ-UNCOMMITTED' */
/*!80000 FOR SHARE NOWAIT */;

-- name: read
-- A quicker `peek` on MariaDB, without a temporary table. If there is no record, `autocommit` stays unknown.
SELECT CAST($echo AS SIGNED), CAST(@@autocommit AS SIGNED),
    version, kind, fingerprint, response, TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), expires_at),
    TIMESTAMPDIFF(MICROSECOND, '1970-01-01', created_at)
FROM $table WHERE scope = $scope AND operation = $operation AND idem_key = $key AND @@tx_isolation <> 'READ-UNCOMMITTED';

-- name: lock
-- MariaDB needs no lock, and Galera has none. Named locks are server-wide, and a name has at most 64 characters.
SELECT CAST($echo AS SIGNED), 0 /*M! + 1 */ AS is_mariadb, /*!80000 GET_LOCK( */ /*M! ISNULL( */ SHA2(CONCAT_WS(
    ':', 'idem', COALESCE(NULLIF('$table_schema', ''), DATABASE()), $lock, NULLIF('$table_name', 'idem_keys')
), 256) /*!80000 , 0 */ ) AS locked;

-- name: unlock
SELECT CAST($echo AS SIGNED), /*!80000 RELEASE_LOCK( */ /*M! ISNULL( */ SHA2(CONCAT_WS(
    ':', 'idem', COALESCE(NULLIF('$table_schema', ''), DATABASE()), $lock, NULLIF('$table_name', 'idem_keys')
), 256));

-- name: delete_expired
/*M! SET STATEMENT innodb_lock_wait_timeout = 0 FOR */
DELETE FROM $table
WHERE scope = $scope AND operation = $operation AND idem_key = $key AND (expires_at <= UTC_TIMESTAMP(6) OR kind = 'deleted')
    AND TIMESTAMPDIFF(MICROSECOND, '1970-01-01', created_at) = $replaces;

-- name: claim
-- `INSERT IGNORE` would truncate, and `ON DUPLICATE KEY UPDATE` counts a new row and a duplicate alike.
/*M! SET STATEMENT innodb_lock_wait_timeout = 0 FOR */
INSERT INTO $table (scope, operation, idem_key, fingerprint, version, kind, request, created_at, expires_at)
VALUES ($scope, $operation, $key, $fingerprint, $version, 'running', $request,
    UTC_TIMESTAMP(6), UTC_TIMESTAMP(6) + INTERVAL $ttl MICROSECOND);

-- name: insert_with_echo
-- Only MariaDB has this and the next three, which save the round trips of a separate echo and a separate begin.
$statement RETURNING CAST($echo AS SIGNED);

-- name: begin_and_insert
BEGIN NOT ATOMIC $begin; $statement; END;

-- name: begin_and_insert_with_echo
BEGIN NOT ATOMIC $begin; $statement RETURNING CAST($echo AS SIGNED); END;

-- name: update_with_echo
BEGIN NOT ATOMIC $statement; SELECT CAST($echo AS SIGNED), ROW_COUNT(); END;

-- name: read_latest
-- Only a locking read sees a row that was committed after the transaction's snapshot. The insert that collided holds
-- this lock already.
SELECT CAST($echo AS SIGNED), version, kind, fingerprint, response, TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), expires_at),
    TIMESTAMPDIFF(MICROSECOND, '1970-01-01', created_at)
FROM $table WHERE scope = $scope AND operation = $operation AND idem_key = $key
LOCK IN SHARE MODE;

-- name: read_without_response
SELECT CAST($echo AS SIGNED), version, kind, NULL, NULL, TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), expires_at),
    TIMESTAMPDIFF(MICROSECOND, '1970-01-01', created_at)
FROM $table WHERE scope = $scope AND operation = $operation AND idem_key = $key;

-- name: store
-- The ttl counts from now, unless that moves it by less than 1%, which spares the indexes.
UPDATE $table SET kind = $kind, response = $response, expires_at = IF(
    UTC_TIMESTAMP(6) > created_at + INTERVAL $ttl DIV 100 MICROSECOND,
    UTC_TIMESTAMP(6) + INTERVAL $ttl MICROSECOND, expires_at
)
WHERE scope = $scope AND operation = $operation AND idem_key = $key AND kind = 'running';

-- name: store_with_echo
-- On MariaDB this is quicker than `store` within `update_with_echo`. If the record is not running, the sum overflows on
-- purpose, so the record stays unchanged. If the record is gone, this inserts an expired row and returns false. Raising an
-- error there would not undo the insert, as MariaDB with a binary log ignores errors in RETURNING.
INSERT INTO $table (scope, operation, idem_key, version, kind, created_at, expires_at)
VALUES ($scope, $operation, $key, 1, 'done', '1970-01-01', '1970-01-01')
ON DUPLICATE KEY UPDATE version = IF(kind = 'running', version, version + 18446744073709551615),
    kind = $kind, response = $response, expires_at = IF(
        UTC_TIMESTAMP(6) > created_at + INTERVAL $ttl DIV 100 MICROSECOND,
        UTC_TIMESTAMP(6) + INTERVAL $ttl MICROSECOND, expires_at
    )
RETURNING CAST($echo AS SIGNED), YEAR(created_at) > 1970;

-- name: settings
SELECT CAST($echo AS SIGNED), CAST(@@max_allowed_packet AS SIGNED), @@log_bin AND @@binlog_format = 'STATEMENT';

-- name: lookup
SELECT CAST($echo AS SIGNED), scope, operation, idem_key, version, kind, fingerprint, response, CAST(request AS BINARY),
    TIMESTAMPDIFF(MICROSECOND, '1970-01-01', created_at), TIMESTAMPDIFF(MICROSECOND, '1970-01-01', expires_at),
    expires_at <= UTC_TIMESTAMP(6)
FROM $table WHERE scope = $scope AND operation = $operation AND idem_key = $key AND kind <> 'deleted';

-- name: list
SELECT CAST($echo AS SIGNED), scope, operation, idem_key, version, kind, fingerprint, response, CAST(request AS BINARY),
    TIMESTAMPDIFF(MICROSECOND, '1970-01-01', created_at), TIMESTAMPDIFF(MICROSECOND, '1970-01-01', expires_at),
    expires_at <= UTC_TIMESTAMP(6)
FROM $table WHERE scope = $scope AND (operation > $operation OR operation = $operation AND idem_key > $key) AND kind <> 'deleted'
ORDER BY operation, idem_key LIMIT $limit;

-- name: find
SELECT CAST($echo AS SIGNED), scope, operation, idem_key, version, kind, fingerprint, response, CAST(request AS BINARY),
    TIMESTAMPDIFF(MICROSECOND, '1970-01-01', created_at), TIMESTAMPDIFF(MICROSECOND, '1970-01-01', expires_at),
    expires_at <= UTC_TIMESTAMP(6)
FROM $table WHERE idem_key IN ($as_given, $as_string, $as_trimmed, $in_lower_case) AND scope <> '' AND kind <> 'deleted'
ORDER BY created_at DESC LIMIT $limit;

-- name: has_key_index
SELECT CAST($echo AS SIGNED) FROM information_schema.statistics
WHERE table_schema = COALESCE(NULLIF('$table_schema', ''), DATABASE()) AND table_name = '$table_name'
    AND column_name = 'idem_key' AND seq_in_index = 1;

-- name: end_run
UPDATE $table SET version = $version, fingerprint = $fingerprint, kind = $kind, response = $response, request = $request,
    expires_at = UTC_TIMESTAMP(6) + INTERVAL $ttl MICROSECOND
WHERE scope = $scope AND operation = $operation AND idem_key = $key AND kind = 'steps' AND response = $run_bytes;

-- name: created_at_or_own
COALESCE(TIMESTAMP '1970-01-01 00:00:00' + INTERVAL $created_at MICROSECOND, created_at);

-- name: find_erase_page
-- A page is found first and then deleted as a range, since a replica may pick other rows for a DELETE with a LIMIT.
SELECT CAST($echo AS SIGNED), COUNT(*) OVER (), NULL, '', operation, idem_key FROM (
    SELECT operation, idem_key FROM $table
    WHERE scope = $scope AND (operation > $after_operation OR operation = $after_operation AND idem_key > $after_key)
    ORDER BY operation, idem_key LIMIT $limit FOR UPDATE
) AS page
ORDER BY operation DESC, idem_key DESC LIMIT 1;

-- name: erase_page
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
DELETE /*+ SET_VAR(sql_safe_updates = 0) */ FROM $table
WHERE scope = $scope AND kind <> 'steps' AND ($spares_running = 0 OR kind <> 'running')
    AND (operation > $after_operation OR operation = $after_operation AND idem_key > $after_key)
    AND (operation < $last_operation OR operation = $last_operation AND idem_key <= $last_key);

-- name: find_purge_page
-- An index also holds the primary key, so this order is that of the index on `expires_at`. A comparison of whole rows
-- would not use it.
SELECT CAST($echo AS SIGNED), COUNT(*) OVER (), TIMESTAMPDIFF(MICROSECOND, '1970-01-01', expires_at), scope, operation, idem_key
FROM (
    SELECT expires_at, scope, operation, idem_key FROM $table
    WHERE expires_at <= UTC_TIMESTAMP(6) AND kind <> 'running' AND (
        $after_expiry IS NULL
        OR expires_at > TIMESTAMP '1970-01-01 00:00:00' + INTERVAL $after_expiry MICROSECOND
        OR expires_at = TIMESTAMP '1970-01-01 00:00:00' + INTERVAL $after_expiry MICROSECOND AND (
            scope > $after_scope OR scope = $after_scope AND (
                operation > $after_operation OR operation = $after_operation AND idem_key > $after_key))
    )
    ORDER BY expires_at, scope, operation, idem_key LIMIT $limit
) AS page
ORDER BY expires_at DESC, scope DESC, operation DESC, idem_key DESC LIMIT 1;

-- name: delete_page
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
DELETE /*+ SET_VAR(sql_safe_updates = 0) */ $table FROM $statement
WHERE expires_at <= UTC_TIMESTAMP(6) AND leaves_marker = $leaves_marker;

-- name: mark_page
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
UPDATE /*+ SET_VAR(sql_safe_updates = 0) */ $statement SET $marker
WHERE expires_at <= UTC_TIMESTAMP(6) AND leaves_marker = $leaves_marker;

-- name: purge_page
-- The page's records for `delete_page` and `mark_page`, and whether each leaves a marker. `DISTINCT` and the hints keep
-- those statements from scanning, and so waiting for, rows outside the page.
(
    SELECT DISTINCT scope, operation, idem_key,
        kind <> 'deleted' AND operation IN (SELECT operation FROM $table WHERE scope = '' AND kind = 'downstream') AS leaves_marker
    FROM $table
    WHERE kind <> 'running' AND (
        $after_expiry IS NULL
        OR expires_at > TIMESTAMP '1970-01-01 00:00:00' + INTERVAL $after_expiry MICROSECOND
        OR expires_at = TIMESTAMP '1970-01-01 00:00:00' + INTERVAL $after_expiry MICROSECOND AND (
            scope > $after_scope OR scope = $after_scope AND (
                operation > $after_operation OR operation = $after_operation AND idem_key > $after_key))
    ) AND (
        expires_at < TIMESTAMP '1970-01-01 00:00:00' + INTERVAL $last_expiry MICROSECOND
        OR expires_at = TIMESTAMP '1970-01-01 00:00:00' + INTERVAL $last_expiry MICROSECOND AND (
            scope < $last_scope OR scope = $last_scope AND (
                operation < $last_operation OR operation = $last_operation AND idem_key <= $last_key))
    )
    FOR UPDATE SKIP LOCKED
) AS page STRAIGHT_JOIN $table FORCE INDEX (PRIMARY) USING (scope, operation, idem_key);

-- name: age
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
UPDATE /*+ SET_VAR(sql_safe_updates = 0) */ $table
SET created_at = created_at - INTERVAL $age MICROSECOND, expires_at = expires_at - INTERVAL $age MICROSECOND;

-- name: table_id
-- Containers may share every setting, so this adds a UUID's random end, and the server's start time from `UUID_SHORT`.
SELECT CAST($echo AS SIGNED), CAST(CONCAT_WS(' ', @@hostname, @@port, @@datadir, RIGHT(UUID(), 17), UUID_SHORT() >> 24,
    COALESCE(NULLIF('$table_schema', ''), DATABASE())) AS BINARY);

-- name: is_installed
SELECT CAST($echo AS SIGNED) FROM information_schema.tables
WHERE table_schema = COALESCE(NULLIF('$table_schema', ''), DATABASE()) AND table_name = '$table_name';

-- name: facts
SELECT CAST($echo AS SIGNED), fact FROM (
    SELECT CAST(CONCAT('column ', column_name, ' ', IF(data_type = 'smallint', data_type, CAST(column_type AS CHAR))) AS BINARY) AS fact
    FROM information_schema.columns
    WHERE table_schema = COALESCE(NULLIF('$table_schema', ''), DATABASE()) AND table_name = '$table_name'
    UNION ALL SELECT CONCAT('primary key (',
        GROUP_CONCAT(column_name, IF(sub_part IS NULL, '', ' prefix') ORDER BY seq_in_index SEPARATOR ', '), ')')
    FROM information_schema.statistics
    WHERE table_schema = COALESCE(NULLIF('$table_schema', ''), DATABASE()) AND table_name = '$table_name'
        AND index_name = 'PRIMARY'
    UNION ALL SELECT CONCAT('the transactional engine ', engine) FROM information_schema.tables
    WHERE table_schema = COALESCE(NULLIF('$table_schema', ''), DATABASE()) AND table_name = '$table_name'
    UNION ALL SELECT IF(@@max_allowed_packet >= 512 * 1024, 'a max_allowed_packet of at least 512 KiB', NULL)
    UNION ALL SELECT IF(
        @@log_bin AND @@binlog_format = 'STATEMENT' AND /*M! @@tx_isolation */ /*!80000 @@transaction_isolation */ LIKE 'READ-%',
        NULL, 'a binlog_format that can log at this isolation level'
    )
) AS facts WHERE fact IS NOT NULL;
