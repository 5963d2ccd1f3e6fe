-- The statements on signals, and on the runs that wait for them. `waits.rs` explains the tables.
--
-- With tenants, the signals are on the coordinator. `OFFSET 0` has Citus bring the waits there, and not all signals to the workers.

-- name: insert_wake
INSERT INTO $idem_wakes (id, signal_key${, tenant}) VALUES ($id, $signal${, $tenant});

-- name: insert_signal
-- Only MySQL and MariaDB run what is in the comment.
INSERT /*! IGNORE */ INTO $idem_signals (signal_key, scope, created_at, expires_at, version, payload)
VALUES ($signal, $scope, $now, $now + $ttl, $version, $payload) $unless_conflict;

-- name: is_expired
-- One that a run has yet to read still stands.
$select 1 FROM $idem_signals WHERE signal_key = $signal AND expires_at <= $now
    AND expires_at <= COALESCE((SELECT min(began_at) FROM $idem_waits WHERE state IN (0, 3) AND signal_key = $signal), expires_at);

-- name: replace_expired
UPDATE $idem_signals SET scope = $scope, created_at = $now, expires_at = $now + $ttl, version = $version, payload = $payload
WHERE signal_key = $signal AND expires_at <= $now;

-- name: read_signal
$select $now, created_at, expires_at, version, payload FROM (SELECT 1 AS one) AS one LEFT JOIN $idem_signals ON signal_key = $signal;

-- name: delete_signal
DELETE FROM $idem_signals WHERE signal_key = $signal;

-- name: delete_late_waits
-- MySQL and MariaDB may scan a small table, which their safe mode refuses. The others see comments.
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
DELETE /*+ SET_VAR(sql_safe_updates = 0) */ FROM $idem_waits WHERE state = 2 AND signal_key = $signal;

-- name: delete_wait
DELETE FROM $idem_waits WHERE run_id = $run AND signal_key = $signal ${AND tenant = $tenant};

-- name: insert_wait
INSERT INTO $idem_waits (run_id, signal_key, state, began_at, scope, operation, idem_key${, tenant})
VALUES ($run, $signal, $state, $began_at, $scope, $operation, $key${, $tenant});

-- name: has_wait
$select 1 FROM $idem_steps WHERE run_id = $run AND kind = 'wait' ${AND tenant = $tenant} LIMIT 1;

-- name: end_waits
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
UPDATE /*+ SET_VAR(sql_safe_updates = 0) */ $idem_waits SET state = 1 WHERE run_id = $run AND state = 0 ${AND tenant = $tenant};

-- name: signalled
-- The waits that a signal counts for, with one of the next two.
$select run_id, waits.signal_key, state
FROM (SELECT run_id, signal_key, state, began_at FROM $idem_waits WHERE $statement ${OFFSET 0}) AS waits
JOIN $idem_signals AS signals ON signals.signal_key = waits.signal_key
WHERE expires_at IS NULL OR expires_at > began_at LIMIT $limit;

-- name: of_run
run_id = $run AND state = 0 ${AND tenant = $tenant};

-- name: with_keys
state IN (0, 1) AND signal_key $signals;

-- name: any_run
-- On PostgreSQL, this and the next two go in place of the lists, so that each statement is planned once.
= ANY (($opaque $run_array)::text[]);

-- name: any_signal
= ANY (($opaque $signal_array)::text[]);

-- name: any_wake
= ANY (($opaque $wake_array)::int8[]);

-- name: wakes
$select id, signal_key FROM $idem_wakes ORDER BY id LIMIT $limit;

-- name: delete_wakes
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
DELETE /*+ SET_VAR(sql_safe_updates = 0) */ /*! $idem_wakes */ FROM $idem_wakes $by_primary_key
WHERE id $among /*! AND signal_key >= '' */;

-- name: mark_woken
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
UPDATE /*+ SET_VAR(sql_safe_updates = 0) */ $idem_waits $by_primary_key SET state = 3
WHERE state = 0 AND run_id $runs AND signal_key $signals;

-- name: make_due
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
UPDATE /*+ SET_VAR(sql_safe_updates = 0) */ $idem_runs $by_primary_key SET due_at = 4611686018427387904 + $now
WHERE id $runs AND owner = 0 AND due_at - 4611686018427387904 > $now;

-- name: mark_late
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
UPDATE /*+ SET_VAR(sql_safe_updates = 0) */ $idem_waits $by_primary_key SET state = 2
WHERE state = 1 AND run_id $runs AND signal_key $signals;

-- name: late
-- With `signalled_after`. A wait that no completer has marked yet still has its wake.
$select late.* FROM (SELECT * FROM ($statement AND state = 2 ORDER BY waits.signal_key, run_id LIMIT $limit) AS marked
    UNION ALL $statement AND state = 1 AND waits.signal_key IN (SELECT signal_key FROM $idem_wakes)
) AS late ORDER BY signal_key, run_id LIMIT $limit;

-- name: signalled_after
SELECT waits.signal_key, run_id, waits.scope, operation, idem_key, created_at, expires_at, version, payload
FROM (SELECT * FROM $idem_waits ${WHERE state IN (1, 2) OFFSET 0}) AS waits
JOIN $idem_signals AS signals ON signals.signal_key = waits.signal_key
WHERE (expires_at IS NULL OR expires_at > began_at) AND waits.signal_key >= $signal AND (waits.signal_key > $signal OR run_id > $run);

-- name: count_late
$select count(*) FROM (SELECT signal_key FROM $idem_waits WHERE state = 2 ${OFFSET 0}) AS waits
WHERE signal_key IN (SELECT signal_key FROM $idem_signals);

-- name: count_signals_with_other_secrets
$select count(*) FROM $idem_signals WHERE version = 2 AND substr(payload, 2, 8) <> $secret;

-- name: runs_with_waits
$select id, scope FROM $idem_runs WHERE id IN (SELECT run_id FROM $idem_steps WHERE kind = 'wait');

-- name: age_runs
UPDATE $idem_runs SET created_at = created_at - $age, called_at = called_at - $age,
    due_at = CASE WHEN due_at % 4611686018427387904 > $age THEN due_at - $age ELSE due_at - due_at % 4611686018427387904 END
WHERE id > '';

-- name: age_signals
UPDATE $idem_signals SET created_at = created_at - $age, expires_at = expires_at - $age WHERE signal_key > '';

-- name: age_waits
UPDATE $idem_waits SET began_at = began_at - $age WHERE run_id > '';

-- name: rewrite_step
UPDATE $idem_steps SET version = $version, content = $content WHERE run_id = $run AND position = $position ${AND tenant = $tenant};
