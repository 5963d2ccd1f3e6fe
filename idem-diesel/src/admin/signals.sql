-- Each query gives a page of keys for the statement after it. MySQL and MariaDB may scan a small table, which their safe
-- mode refuses, so hints turn it off. Other databases read the hints as comments.

-- name: woken_without_run
$select run_id FROM $idem_waits AS waits
WHERE state = 3 AND NOT EXISTS (SELECT 1 FROM $idem_runs WHERE id = waits.run_id ${AND tenant = waits.tenant}) LIMIT $limit;

-- name: purge_woken
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
DELETE /*+ SET_VAR(sql_safe_updates = 0) */ FROM $idem_waits WHERE run_id $keys AND state = 3;

-- name: expired
-- A signal stays while a run that it has woken is open, and while it is listed as late.
$select signal_key FROM $idem_signals AS signals WHERE expires_at <= $now AND NOT EXISTS (
    SELECT 1 FROM (
        SELECT signal_key, began_at FROM $idem_waits WHERE state IN (0, 1, 2, 3)
        ${AND signal_key IN (SELECT signal_key FROM $idem_signals WHERE expires_at <= $now) OFFSET 0}
    ) AS waits WHERE waits.signal_key = signals.signal_key AND began_at < expires_at
) LIMIT $limit;

-- name: purge
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
DELETE /*+ SET_VAR(sql_safe_updates = 0) */ /*! $idem_signals */ FROM $idem_signals $by_primary_key
WHERE signal_key $keys AND expires_at <= $now;

-- name: signals_of_scope
$select signal_key FROM $idem_signals WHERE scope = $scope LIMIT $limit;

-- name: erase_signals
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
DELETE /*+ SET_VAR(sql_safe_updates = 0) */ /*! $idem_signals */ FROM $idem_signals $by_primary_key
WHERE signal_key $keys AND scope = $scope;

-- name: waits_of_scope
$select run_id FROM $idem_waits WHERE scope = $scope LIMIT $limit;

-- name: erase_waits
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
DELETE /*+ SET_VAR(sql_safe_updates = 0) */ FROM $idem_waits WHERE run_id $keys AND scope = $scope;
