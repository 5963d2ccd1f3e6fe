-- The statements on what relays share: their lock and their leases, the destinations' queues, and the limit after a crash.

-- name: lock
-- The row of relay 0 is the lock under which relays and operators take turns.
$select 1 FROM $idem_leases WHERE relay = 0 $for_update;

-- name: leases
$select relay, expires_at, messages, lanes FROM $idem_leases WHERE relay > $since;

-- name: insert_lease
INSERT INTO $idem_leases (relay, expires_at, messages, lanes) VALUES ($relay, $expires_at, $messages, $lanes);

-- name: delete_lease
DELETE FROM $idem_leases WHERE relay = $relay;

-- name: queues
-- Takes `with_ids`, `due` or `failing`.
$select id, destination, is_paused, failures, failing_since, due_at, last_error FROM $idem_queues $statement;

-- name: with_ids
WHERE id $among;

-- name: due
WHERE due_at <= $time ORDER BY due_at LIMIT $limit;

-- name: failing
WHERE failures > 0 AND destination > $after ORDER BY destination LIMIT $limit;

-- name: delete_queues
-- Hints turn off the safe mode of MySQL and MariaDB, which refuses to scan even a small table. Others ignore them.
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
DELETE /*+ SET_VAR(sql_safe_updates = 0) */ FROM $idem_queues WHERE id $among;

-- name: insert_queues
INSERT INTO $idem_queues (id, destination, is_paused, failures, failing_since, due_at, last_error) VALUES $rows;

-- name: insert_state
INSERT /*! IGNORE */ INTO $idem_relay (id) VALUES (0) $unless_conflict;

-- name: set_claim_limit
UPDATE $idem_relay SET claim_limit = $claim_limit, limited_messages = $limited_messages WHERE id = 0;
