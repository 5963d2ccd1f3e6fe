-- The statements with which operators list, count and settle messages.

-- name: to_destination
-- `$named` is the destination as JSON. Without one, every message passes.
0 <> CASE WHEN $destination IS NULL THEN 1
    WHEN substr(headers, 1, 16) = '{":destination":' THEN CASE WHEN substr(headers, 17, length($named)) = $named THEN 1 ELSE 0 END
    WHEN topic = $destination THEN 1 ELSE 0 END;

-- name: held_by_id
-- This and the next four go with `to_destination`. With `$only_unscheduled`, the messages are behind another of their key.
$select position, topic, attempts, due_at, is_parked, last_error, created_at, id, message_key, version,
    length(payload) + length(headers), headers, payload
FROM $idem_held WHERE is_parked = $is_parked AND id BETWEEN $first_id AND $last_id
    AND 0 <> CASE WHEN $only_unscheduled = 0 OR due_at IS NULL THEN 1 ELSE 0 END AND $statement
ORDER BY id LIMIT $limit;

-- name: held_by_time
$select position, topic, attempts, due_at, is_parked, last_error, created_at, id, message_key, version,
    length(payload) + length(headers), headers, payload
FROM $idem_held WHERE due_at BETWEEN $first AND $last AND (due_at > $first OR position > $after) AND $statement
ORDER BY due_at, position LIMIT $limit;

-- name: sent
$select position, topic, 0, NULL, 0, NULL, created_at, id, message_key, version,
    length(payload) + length(headers), headers, payload
FROM $idem_outbox WHERE position > $after
    AND 0 <> CASE WHEN created_at BETWEEN $first AND $last AND ($id IS NULL OR id = $id) THEN 1 ELSE 0 END AND $statement
ORDER BY position LIMIT $limit;

-- name: held_ids
$select position, id FROM $idem_held WHERE is_parked = $is_parked AND id > $after AND $statement ORDER BY id LIMIT $limit;

-- name: sent_ids
$select position, id FROM $idem_outbox WHERE position > $after AND $statement ORDER BY position LIMIT $limit;

-- name: count
-- With one of the next four, whose `since` is NULL for a row that does not count.
$select count(*), count(since), $now - min(since) FROM ($statement LIMIT $limit) AS sample;

-- name: sample_by_id
SELECT CASE WHEN due_at IS NULL THEN created_at END AS since FROM $idem_held WHERE is_parked = $is_parked ORDER BY id;

-- name: sample_by_time
SELECT created_at AS since FROM $idem_held WHERE due_at BETWEEN $first AND $last ORDER BY due_at;

-- name: sample_of_oldest
SELECT CASE WHEN created_at BETWEEN $first AND $last THEN created_at END AS since FROM $idem_outbox ORDER BY position;

-- name: sample_of_newest
SELECT CASE WHEN created_at BETWEEN $first AND $last THEN created_at END AS since FROM $idem_outbox ORDER BY position DESC;

-- name: probe_now
UPDATE $idem_queues SET due_at = $now WHERE id = $destination;

-- name: has_old_snapshot
SELECT 1 WHERE current_setting('transaction_isolation') IN ('repeatable read', 'serializable');

-- name: schedule_lanes
-- A relay later leaves only each lane's first message due.
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
UPDATE /*+ SET_VAR(sql_safe_updates = 0) */ $idem_held SET due_at = $now WHERE lane $among AND due_at IS NULL AND is_parked = 0;
