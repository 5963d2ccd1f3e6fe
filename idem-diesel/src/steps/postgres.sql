-- PostgreSQL does in one statement what `shared.sql` does in several. Each divides by zero unless the run, or a new run's
-- record, is still ours, as the COMMIT may be on its way.

-- name: start
-- `insert_run`, `insert_step`, and the table of keys' `insert_note` and `store`. That goes in place of the word in the middle.
-- The timeout keeps a process that freezes before its COMMIT from holding the run's lock.
WITH run AS (
    INSERT INTO $idem_runs
        (id, scope, operation, idem_key, created_at, ttl, owner, lease, due_at, called_at, attempts, version, arguments)
    VALUES ($run, $scope, $operation, $key, $now, $run_ttl, $owner, $lease, $now + $lease, $now, 0, $version, $arguments)
), steps AS (
    INSERT INTO $idem_steps (run_id, position, name, kind, version, content)
    SELECT $run, step.* FROM unnest($positions, $names, $kinds, $versions, $contents) AS step
), note AS (
    INSERT INTO $table (scope, operation, idem_key, version, kind, created_at)
    VALUES ('', $operation, $note_key, 1, 'downstream', statement_timestamp()) ON CONFLICT DO NOTHING
), stored AS ($statement)
SELECT 1 / count(*), CASE WHEN $is_nested = 0 THEN set_config('idle_in_transaction_session_timeout', '30s', true) END
FROM stored;

-- name: save
-- `renew` and `insert_step`. `ON CONFLICT` always uses the primary key, whatever plan is cached. A row that is inserted in
-- place of a deleted one has version 0. The lease counts from now, unless that adds less than 1%, which spares the indexes.
WITH run AS (
    INSERT INTO $idem_runs AS old
        (id, scope, operation, idem_key, created_at, owner, lease, due_at, called_at, attempts, version, arguments)
    VALUES ($run, '', '', '', 0, $owner, $lease, $now + $lease, $now, 0, 0, '')
    ON CONFLICT (id) DO UPDATE SET lease = excluded.lease,
        due_at = CASE WHEN excluded.due_at - old.due_at BETWEEN 0 AND excluded.lease / 100
            THEN old.due_at ELSE excluded.due_at END,
        called_at = CASE WHEN $has_request = 1 THEN excluded.called_at ELSE old.called_at END,
        attempts = CASE WHEN $has_progress = 1 THEN least(old.attempts, 1) ELSE old.attempts END
    WHERE old.owner = excluded.owner
    RETURNING version
), steps AS (
    INSERT INTO $idem_steps (run_id, position, name, kind, version, content)
    SELECT $run, step.* FROM run, unnest($positions, $names, $kinds, $versions, $contents) AS step
)
SELECT 1 / count(*), CASE WHEN $is_nested = 0 THEN set_config('idle_in_transaction_session_timeout', '30s', true) END
FROM run WHERE version <> 0;

-- name: sleep
-- `release`, with the steps that no commit is known to have carried, the run's wait, and its wake.
WITH run AS ($statement RETURNING 1), steps AS (
    INSERT INTO $idem_steps (run_id, position, name, kind, version, content)
    SELECT $run, step.* FROM unnest($positions, $names, $kinds, $versions, $contents) AS step ON CONFLICT DO NOTHING
), wait AS (
    $insert_wait ON CONFLICT (run_id, signal_key) DO UPDATE SET state = excluded.state, began_at = excluded.began_at
), wake AS ($insert_wake)
SELECT 1 / count(*) FROM run;

-- name: signal
WITH wake AS ($insert_wake) $statement;

-- name: finish
-- `delete_run`, `delete_steps`, and the table of keys' `end_run`, which goes in place of the word in the middle.
WITH run AS (
    DELETE FROM $idem_runs WHERE id = $run AND owner = $owner RETURNING id
), steps AS (
    DELETE FROM $idem_steps WHERE run_id = (SELECT id FROM run)
), record AS (
    $statement AND EXISTS (SELECT FROM run) RETURNING 1
)
SELECT 1 / count(*) FROM record;
