-- The statements with which operators read and settle runs. `shared.sql` explains `due_at`.

-- name: runs
-- With one of the next three.
$select id, scope, operation, idem_key, created_at, ttl, owner IS NOT NULL, due_at, $now, attempts, parked,
    last_error_version, last_error, version, arguments
FROM $idem_runs $statement;

-- name: scope
$select scope FROM $idem_runs WHERE id = $run;

-- name: locked
WHERE id = $run ${AND tenant = $tenant} $for_update;

-- name: with_ids
WHERE id $ids ORDER BY id LIMIT $limit;

-- name: page
-- A planner takes this filter to pass most rows, and so walks the primary key until the page is full.
WHERE id > $after AND 0 <> CASE WHEN ($operation IS NULL OR operation = $operation) AND (
    due_at IS NULL AND $has_parked = 1
    OR due_at BETWEEN $first AND $last AND ($has_owner IS NULL OR ($has_owner = 1) = (owner IS NOT NULL))
    OR due_at BETWEEN $other_first AND $other_last
) THEN 1 ELSE 0 END
ORDER BY id LIMIT $limit;

-- name: due_between
$select id, created_at, owner IS NOT NULL, due_at FROM $idem_runs
WHERE operation = $operation AND due_at BETWEEN $first AND $last ORDER BY due_at LIMIT $limit;

-- name: never_due
$select id, created_at, owner IS NOT NULL, due_at FROM $idem_runs
WHERE operation = $operation AND due_at IS NULL ORDER BY due_at LIMIT $limit;

-- name: make_due
-- Without an owner, whatever an executor whose lease has lapsed still writes is refused.
UPDATE $idem_runs
SET owner = NULL, due_at = $now, called_at = called_at + $resends * ($now - called_at), attempts = 0, parked = NULL
WHERE id = $run ${AND tenant = $tenant};

-- name: signal
$select created_at, expires_at, version, payload FROM $idem_signals WHERE signal_key = $signal;

-- name: count_signals
$select count(*), count(*), $now - min(created_at) FROM (SELECT created_at FROM $idem_signals LIMIT $limit) AS sample;

-- name: count_late_signals
-- With a subquery in place of the join, MariaDB loses the column of `waits` when it runs the statement again.
$select count(*), count(created_at), $now - min(created_at)
FROM (SELECT signal_key FROM $idem_waits WHERE state = 2 ORDER BY signal_key LIMIT $limit) AS waits
LEFT JOIN $idem_signals AS signals ON signals.signal_key = waits.signal_key;
