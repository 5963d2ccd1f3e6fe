-- The outbox's statements. `$name` is a parameter, a table, a phrase of `driver/dialect.rs`, or a part that
-- `driver/fragment.rs` writes. `$statement` is the part that the comment names.

-- name: send
-- With `new_row`.
INSERT INTO $idem_outbox (id, topic, message_key, lane, created_at, version, headers, payload) $statement;

-- name: new_row
VALUES ($id, $topic, $key, $lane, $now, $version, $headers, $payload);

-- name: overview
-- With the least position to look at.
$select $now, $statement, (SELECT max(position) FROM $idem_outbox WHERE position >= $statement),
    (SELECT min(due_at) FROM $idem_held WHERE due_at < $first_place), (SELECT min(due_at) FROM $idem_queues),
    (SELECT created_at FROM $idem_outbox WHERE position >= $statement ORDER BY position LIMIT 1),
    (SELECT min(created_at) FROM $idem_held),
    (SELECT claim_limit FROM $idem_relay WHERE id = 0), (SELECT limited_messages FROM $idem_relay WHERE id = 0);

-- name: content
-- MySQL and MariaDB read a whole payload to give its length, so no statement on many rows may have these columns.
, created_at, id, message_key, version, length(payload) + length(headers),
    CASE WHEN length(payload) + length(headers) <= $max_bytes THEN headers END,
    CASE WHEN length(payload) + length(headers) <= $max_bytes THEN payload END;

-- name: window
-- With `content`, or nothing.
$select position, lane, topic, CASE WHEN substr(headers, 1, 16) = '{":destination":' THEN substr(headers, 17, 512) END,
    CASE WHEN $has_held = 1 THEN (SELECT 1 FROM $idem_held AS held WHERE held.lane = sent.lane LIMIT 1) END $statement
FROM $idem_outbox AS sent $by_primary_key WHERE position BETWEEN $first AND $last ORDER BY position LIMIT $limit;

-- name: size
, length(payload) + length(headers);

-- name: of_sent
-- With `content` or `size`.
$select position $statement FROM $idem_outbox $by_primary_key WHERE position $among;

-- name: of_held
-- With `content` or `size`.
$select position $statement FROM $idem_held WHERE position $among;

-- name: first_sent_of_lane
$select position, id FROM $idem_outbox WHERE lane = $lane ORDER BY position LIMIT 1;

-- name: lock_sent
$select 1 FROM $idem_outbox WHERE position = $position $for_update;

-- name: same_ids
-- A server that has lost its last commits reuses their positions. So a position from an earlier transaction is matched
-- together with its message's id.
AND id $ids;

-- name: delete_sent
-- With `same_ids`, or nothing.
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
DELETE /*+ SET_VAR(sql_safe_updates = 0) */ /*! $idem_outbox */ FROM $idem_outbox $by_primary_key
WHERE position $among /*! AND id >= '' */ $statement;

-- name: hold
-- With `same_ids`, or nothing.
INSERT INTO $idem_held
    (id, topic, message_key, lane, created_at, attempts, due_at, is_parked, last_error, version, headers, payload)
SELECT id, topic, message_key, lane, created_at, $attempts, $due_at, $is_parked, $last_error, version, headers, payload
FROM $idem_outbox $by_primary_key WHERE position $among $statement ORDER BY position;

-- name: held
-- Takes `earliest`, `latest`, `in_lane` or `with_ids`. Only a lane's first held message has a `due_at`, or is parked.
$select position, lane, topic, CASE WHEN substr(headers, 1, 16) = '{":destination":' THEN substr(headers, 17, 512) END,
    id, attempts, due_at, is_parked, last_error IS NOT NULL, last_error = $crash,
    (SELECT other.position FROM $idem_held AS other WHERE other.lane = held.lane ORDER BY other.lane, other.position LIMIT 1)
        AS first_position,
    (SELECT other.position FROM $idem_held AS other WHERE other.lane = held.lane AND other.position > held.position
        ORDER BY other.lane, other.position LIMIT 1) AS next_position
FROM $idem_held AS held $statement;

-- name: earliest
WHERE due_at BETWEEN $first AND $last ORDER BY due_at LIMIT $limit;

-- name: latest
WHERE due_at BETWEEN $first AND $last ORDER BY due_at DESC LIMIT $limit;

-- name: in_lane
WHERE lane = $lane AND position > $after ORDER BY lane, position LIMIT $limit;

-- name: with_ids
WHERE is_parked IN (0, 1) AND id $ids;

-- name: schedule
-- Hints turn off the safe mode of MySQL and MariaDB, which refuses to scan even a small table. Others ignore them.
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
UPDATE /*+ SET_VAR(sql_safe_updates = 0) */ $idem_held
SET attempts = $attempts, due_at = $due_at, is_parked = $is_parked, last_error = COALESCE($last_error, last_error)
WHERE position $among;

-- name: schedule_unless_scheduled
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
UPDATE /*+ SET_VAR(sql_safe_updates = 0) */ $idem_held SET due_at = $due_at
WHERE position $among AND COALESCE(due_at, is_parked - 1) = -1;

-- name: delete_held
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
DELETE /*+ SET_VAR(sql_safe_updates = 0) */ FROM $idem_held WHERE position $among;

-- name: counts
$select (SELECT count(*) FROM $idem_outbox) + (SELECT count(*) FROM $idem_held),
    (SELECT count(*) FROM $idem_held WHERE is_parked = 1), (SELECT count(*) FROM $idem_queues WHERE failures > 0);

-- name: count_sent_with_other_secrets
$select count(*) FROM $idem_outbox WHERE version = 2 AND substr(payload, 2, 8) <> $secret;

-- name: count_held_with_other_secrets
$select count(*) FROM $idem_held WHERE version = 2 AND substr(payload, 2, 8) <> $secret;
