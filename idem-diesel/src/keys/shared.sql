-- The statements that are the same on every database. `$name` is a parameter, or a phrase of `driver/dialect.rs`.

-- name: forget
-- The record of an open run goes only together with that run.
DELETE FROM $table
WHERE scope = $scope AND operation = $operation AND idem_key = $key
    AND ($spares_running = 0 OR kind <> 'running') AND (kind <> 'steps' OR response = $run_bytes);

-- name: delete_run
-- Without an owner, this deletes anybody's.
DELETE FROM $idem_runs WHERE id = $run AND ($owner IS NULL OR owner = $owner);

-- name: delete_steps
-- MySQL and MariaDB may scan a small table, which their safe mode refuses. The others see comments.
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
DELETE /*+ SET_VAR(sql_safe_updates = 0) */ FROM $idem_steps WHERE run_id = $run;

-- name: open_runs
$select operation, idem_key FROM $table WHERE scope = $scope AND kind = 'steps';

-- name: count_with_other_secrets
$select count(*) FROM $table
WHERE version = 2 AND (expires_at IS NULL OR expires_at > $timestamp)
    AND (substr(fingerprint, 1, 8) <> $secret OR kind <> 'steps' AND substr(response, 2, 8) <> $secret);
