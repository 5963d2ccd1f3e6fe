-- What only tables on Citus need.

-- name: is_coordinator
SELECT groupid = 0 FROM pg_dist_local_group;

-- name: commit_in_two_phases
-- This inserts nothing, but Citus commits any transaction with an `INSERT .. SELECT` in two phases.
INSERT INTO $table (tenant) SELECT NULL WHERE false;

-- name: purge_page
-- Citus cannot lock rows on several shards, so a page is a range of times. This gives its end.
SELECT count(*), (extract(epoch FROM max(expires_at) FILTER (WHERE isfinite(expires_at))) * 1000000)::int8, '', '', '' FROM (
    SELECT expires_at FROM $table
    WHERE expires_at >= coalesce('epoch'::timestamptz + $after_expiry * interval '1 microsecond', '-infinity')
        AND expires_at <= statement_timestamp() AND kind <> 'running'
    ORDER BY expires_at LIMIT $limit
) AS page;

-- name: in_page
-- An operation's note commits with its record, so a note that is read after the page covers all of it.
expires_at BETWEEN timezone('UTC', coalesce('epoch'::timestamp + $after_expiry * interval '1 microsecond', '-infinity'))
    AND timezone('UTC', coalesce('epoch'::timestamp + $last_expiry * interval '1 microsecond', '-infinity'))
AND kind <> 'running' AND (kind <> 'deleted' AND operation = ANY ($downstream)) = ($leaves_marker = 1);

-- name: downstream
SELECT DISTINCT operation FROM $table WHERE scope = '' AND kind = 'downstream';

-- name: mark_page
UPDATE $table SET $marker WHERE $statement;

-- name: delete_page
DELETE FROM $table WHERE $statement;

-- name: take_notes
DELETE FROM $table WHERE scope = '' AND kind = 'downstream' ${AND tenant = $tenant} RETURNING operation;
