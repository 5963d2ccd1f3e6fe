-- What only tables on Citus need.

-- name: is_coordinator
SELECT groupid = 0 FROM pg_dist_local_group;

-- name: commit_in_two_phases
-- This inserts nothing, but Citus commits any transaction with an `INSERT .. SELECT` in two phases.
INSERT INTO $table (tenant) SELECT NULL WHERE false;

-- name: purge_page
-- Citus cannot lock rows on several shards, so a page is only read, and is then deleted as a range of times.
SELECT scope, operation, idem_key, CASE WHEN isfinite(expires_at) THEN (extract(epoch FROM expires_at) * 1000000)::int8 END
FROM $table
WHERE expires_at >= coalesce('epoch'::timestamptz + $after_expiry * interval '1 microsecond', '-infinity')
    AND expires_at <= statement_timestamp() AND kind <> 'running'
ORDER BY expires_at LIMIT $limit;

-- name: keys_in_use
-- A call that takes a record over has its key's lock.
SELECT idem_key FROM unnest($keys, $locks) AS page (idem_key, lock)
WHERE lock # '$table'::regclass::oid::int8 IN (
    SELECT classid::int8 << 32 | objid::int8 FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1
);

-- name: in_page
expires_at BETWEEN timezone('UTC', coalesce('epoch'::timestamp + $after_expiry * interval '1 microsecond', '-infinity'))
    AND timezone('UTC', coalesce('epoch'::timestamp + $last_expiry * interval '1 microsecond', '-infinity'))
AND kind <> 'running' AND idem_key <> ALL ($in_use) AND (kind <> 'deleted' AND operation = ANY ($downstream)) = ($leaves_marker = 1);

-- name: downstream
SELECT DISTINCT operation FROM $table WHERE scope = '' AND kind = 'downstream';

-- name: mark_page
UPDATE $table SET $marker WHERE $statement;

-- name: delete_page
DELETE FROM $table WHERE $statement;

-- name: take_notes
DELETE FROM $table WHERE scope = '' AND kind = 'downstream' ${AND tenant = $tenant}
    AND NOT EXISTS (SELECT FROM $table WHERE scope <> '' ${AND tenant = $tenant})
RETURNING operation;
