-- The statements on runs and steps. `$name` is a parameter, a table, or a phrase of `driver/dialect.rs`.
--
-- `due_at` is when the completer may take a run: the end of its lease, or of its pause. A parked run has none.
-- A waiting run has the owner 0, and 2^62 added to its `due_at`. Earlier releases so take it to be running, and leave it alone.
-- Whoever changes a run or its steps locks the run's row first.
--
-- Citus refuses `$now` inside a `CASE` or a `COALESCE` of a write, so those multiply by 0 or 1.

-- name: insert_run
INSERT INTO $idem_runs (id, scope, operation, idem_key, created_at, ttl, owner, lease, due_at, called_at, attempts, version, arguments
    ${, tenant})
VALUES ($run, $scope, $operation, $key, $now, $run_ttl, $owner, $lease, $now + $lease, $now, 0, $version, $arguments
    ${, $tenant});

-- name: renew
-- This is the check of ownership too. Progress starts the count of attempts again, at the one that is under way.
UPDATE $idem_runs
SET lease = $lease, due_at = $now + $lease, called_at = called_at + $has_request * ($now - called_at),
    attempts = CASE WHEN $has_progress = 1 AND attempts > 1 THEN 1 ELSE attempts END
WHERE id = $run AND owner = $owner ${AND tenant = $tenant};

-- name: insert_step
INSERT INTO $idem_steps (run_id, position, name, kind, version, content${, tenant})
VALUES ($run, $position, $name, $kind, $version, $content${, $tenant});

-- name: count_steps
$select count(*) FROM $idem_steps WHERE run_id = $run AND position >= 0 ${AND tenant = $tenant};

-- name: steps
$select position, name, kind, version, content FROM $idem_steps
WHERE run_id = $run AND position > $after ${AND tenant = $tenant} ORDER BY position LIMIT $limit;

-- name: release
-- An attempt that ends in waiting is not counted. `$due_at` may count from now.
UPDATE $idem_runs SET owner = CASE WHEN $is_waiting = 1 THEN 0 END, parked = $parked,
    due_at = $due_at + $is_from_now * $now + $is_waiting * 4611686018427387904,
    attempts = CASE WHEN $has_progress = 1 AND attempts > 1 THEN 1 - $is_waiting WHEN attempts > 0 THEN attempts - $is_waiting ELSE 0 END,
    last_error_version = COALESCE($last_error_version, last_error_version), last_error = COALESCE($last_error, last_error)
WHERE id = $run AND owner = $owner ${AND tenant = $tenant};

-- name: runs
-- The next two statements each go in place of the last word.
$select id, scope, operation, idem_key, owner <> 0, owner = 0, lease, due_at % 4611686018427387904 - $now,
    $now - called_at, attempts, parked, version, arguments
FROM $idem_runs $statement;

-- name: by_id
WHERE id = $run ${AND tenant = $tenant};

-- name: unless_locked
WHERE id = $run ${AND tenant = $tenant} $for_update $skip_locked;

-- name: take
UPDATE $idem_runs SET owner = $owner, lease = $lease, due_at = $now + $lease, attempts = $attempts WHERE id = $run ${AND tenant = $tenant};

-- name: due
$select id, scope, owner <> 0, attempts, due_at % 4611686018427387904 - $now FROM (
    SELECT * FROM (SELECT id, scope, owner, attempts, due_at FROM $idem_runs
        WHERE operation = $operation AND due_at <= ($opaque $now + $within) ORDER BY due_at LIMIT $limit) AS active
    UNION ALL
    SELECT * FROM (SELECT id, scope, owner, attempts, due_at FROM $idem_runs
        WHERE operation = $operation AND due_at BETWEEN 4611686018427387904 AND ($opaque 4611686018427387904 + $now + $within)
        ORDER BY due_at LIMIT $limit) AS waiting
) AS due;

-- name: next_operation
-- And whether it is the last.
$select operation, operation = (SELECT max(operation) FROM $idem_runs) FROM $idem_runs WHERE operation > ($opaque $after) ORDER BY operation LIMIT 1;

-- name: operations_open_before
$select operation FROM $idem_runs WHERE created_at <= $time AND operation <> $operation GROUP BY operation;

-- name: status
$select count(*), count(parked), count(CASE WHEN owner = 0 THEN 1 END),
    count(CASE WHEN due_at % 4611686018427387904 < $now - $overdue_after THEN 1 END),
    $now - min(CASE WHEN owner = 0 THEN NULL ELSE created_at END)
FROM $idem_runs;

-- name: count_runs_with_other_secrets
$select count(*) FROM $idem_runs
WHERE version = 2 AND substr(arguments, 2, 8) <> $secret OR last_error_version = 2 AND substr(last_error, 2, 8) <> $secret;

-- name: count_steps_with_other_secrets
$select count(*) FROM $idem_steps WHERE version = 2 AND substr(content, 2, 8) <> $secret;
