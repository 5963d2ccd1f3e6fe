-- The statements that are the same on every database. `$name` is a parameter, or a phrase of `driver/dialect.rs`.

-- name: delete
DELETE FROM $table WHERE scope = $scope AND operation = $operation AND idem_key = $key ${AND tenant = $tenant};

-- name: leave_marker
-- The database's own `created_at_or_own` goes in the middle. The record of an open run goes only together with that run.
UPDATE $table SET $marker, created_at = $statement
WHERE scope = $scope AND operation = $operation AND idem_key = $key AND kind <> 'deleted'
    AND ($spares_running = 0 OR kind <> 'running') AND (kind <> 'steps' OR response = $run_bytes) ${AND tenant = $tenant};

-- name: count_markers
$select count(*) FROM $table WHERE scope = $scope AND kind = 'deleted' ${AND tenant = $tenant};

-- name: insert_note
-- Only MySQL and MariaDB run what is in the comment.
INSERT /*! IGNORE */ INTO $table (scope, operation, idem_key, version, kind, response, created_at${, tenant})
VALUES ('', $operation, $key, 1, $kind, $content, $timestamp${, $tenant}) $unless_conflict;

-- name: gives_downstream_keys
-- Without an operation, this asks whether any does.
$select 1 FROM $table WHERE scope = '' AND kind = 'downstream' AND ($operation IS NULL OR operation = $operation)
    ${AND tenant = $tenant} LIMIT 1;

-- name: deploys
$select response FROM $table WHERE scope = '' AND kind = 'deploy' ORDER BY created_at;

-- name: operations_by_last_use
$select operation, count(*) FROM (SELECT operation, created_at FROM $table WHERE scope <> '' LIMIT $limit) AS sample
GROUP BY operation ORDER BY max(created_at);

-- name: live_record
$select 1 FROM $table
WHERE operation = $operation AND scope <> '' AND kind <> 'deleted' AND (expires_at IS NULL OR expires_at > $timestamp)
    AND ($only_open_runs = 0 OR kind = 'steps')
LIMIT 1;

-- name: any_record
$select 1 FROM $table WHERE scope <> '' LIMIT 1;

-- name: delete_run
-- Without an owner, this deletes anybody's.
DELETE FROM $idem_runs WHERE id = $run AND ($owner IS NULL OR owner = $owner) ${AND tenant = $tenant};

-- name: delete_steps
-- MySQL and MariaDB may scan a small table, which their safe mode refuses. The others see comments.
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
DELETE /*+ SET_VAR(sql_safe_updates = 0) */ FROM $idem_steps WHERE run_id = $run ${AND tenant = $tenant};

-- name: open_runs
$select operation, idem_key FROM $table WHERE scope = $scope AND kind = 'steps' ${AND tenant = $tenant};

-- name: count_with_other_secrets
$select count(*) FROM $table
WHERE version = 2 AND (expires_at IS NULL OR expires_at > $timestamp)
    AND (substr(fingerprint, 1, 8) <> $secret OR kind <> 'steps' AND substr(response, 2, 8) <> $secret
        OR substr(request, 3, 16) <> $secret_in_hex);
