-- The outbox's statements. `$name` is a parameter, a table, or a phrase of `driver/dialect.rs`.
-- `$among` is `IN (..)` or `BETWEEN .. AND ..`.

-- name: send
INSERT INTO $idem_outbox (id, topic, message_key, lane, created_at, version, headers, payload)
VALUES ($id, $topic, $key, $lane, $now, $version, $headers, $payload);

-- name: overview
-- The newest position, how long until a held message is due, and the age of each table's oldest.
$select (SELECT max(position) FROM $idem_outbox), (SELECT min(due_at) FROM $idem_held WHERE due_at IS NOT NULL) - $now,
    $now - (SELECT created_at FROM $idem_outbox ORDER BY position LIMIT 1), $now - (SELECT min(created_at) FROM $idem_held);

-- name: window
$select position, lane, length(payload) + length(headers),
    CASE WHEN (SELECT min(lane) FROM $idem_held) IS NOT NULL
        THEN (SELECT 1 FROM $idem_held AS held WHERE held.lane = sent.lane LIMIT 1) END
FROM $idem_outbox AS sent $by_primary_key WHERE position BETWEEN $first AND $last ORDER BY position LIMIT $limit;

-- name: load_sent
$select position, lane, 0, created_at, id, topic, message_key, version, headers, payload
FROM $idem_outbox $by_primary_key WHERE position $among ORDER BY position;

-- name: delete_sent
-- A server that has lost its last commits gives their positions to newer messages.
DELETE FROM $idem_outbox WHERE position $among AND created_at <= $newest;

-- name: delete_sent_on_mysql
-- Only this form can force the index. A scan would wait for every transaction that has sent a message and is still open.
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
DELETE /*+ SET_VAR(sql_safe_updates = 0) */ $idem_outbox FROM $idem_outbox FORCE INDEX (PRIMARY)
WHERE position $among AND created_at <= $newest;

-- name: hold
INSERT INTO $idem_held (id, topic, message_key, lane, created_at, attempts, is_parked, version, headers, payload)
SELECT id, topic, message_key, lane, created_at, 0, 0, version, headers, payload
FROM $idem_outbox $by_primary_key WHERE position $among AND created_at <= $newest ORDER BY position;

-- name: due_lanes
-- Only the first of a lane's held messages has a `due_at`, or is parked.
$select lane, attempts FROM $idem_held WHERE due_at <= $now ORDER BY due_at LIMIT $limit;

-- name: held_of_lane
$select position, lane, length(payload) + length(headers), id, due_at IS NOT NULL OR is_parked = 1
FROM $idem_held WHERE lane = $lane ORDER BY lane, position LIMIT $limit;

-- name: held_by_id
$select position, lane, 0, id, due_at IS NOT NULL OR is_parked = 1
FROM $idem_held WHERE is_parked IN (0, 1) AND id = $id;

-- name: load_held
$select position, lane, attempts, created_at, id, topic, message_key, version, headers, payload
FROM $idem_held WHERE position $among ORDER BY position;

-- name: schedule
-- Without a pause, the message is parked.
UPDATE $idem_held SET attempts = $attempts, due_at = $now + $pause, is_parked = $is_parked,
    last_error = COALESCE($last_error, last_error)
WHERE position = $position;

-- name: delete_held
-- MySQL and MariaDB may scan a small table, which their safe mode refuses. The others see comments.
/*M! SET STATEMENT sql_safe_updates = 0 FOR */
DELETE /*+ SET_VAR(sql_safe_updates = 0) */ FROM $idem_held WHERE position $among AND created_at <= $newest;

-- name: parked
$select last_error, position, lane, attempts, created_at, id, topic, message_key, version, headers, payload
FROM $idem_held WHERE is_parked = 1 AND id > $after ORDER BY id LIMIT $limit;

-- name: counts
$select (SELECT count(*) FROM $idem_outbox) + (SELECT count(*) FROM $idem_held),
    (SELECT count(*) FROM $idem_held WHERE is_parked = 1);

-- name: lock
-- The row of relay 0 is the lock under which relays and operators take turns.
$select relay FROM $idem_leases WHERE relay = 0 $for_update;

-- name: leases
$select relay, expires_at <= $now, messages, lanes FROM $idem_leases WHERE relay > 0;

-- name: insert_lease
INSERT INTO $idem_leases (relay, expires_at, messages, lanes) VALUES ($relay, $now + $lease, $messages, $lanes);

-- name: update_lease
UPDATE $idem_leases SET expires_at = $now + $lease, messages = $messages, lanes = $lanes WHERE relay = $relay;

-- name: delete_lease
DELETE FROM $idem_leases WHERE relay = $relay;

-- name: count_sent_with_other_secrets
$select count(*) FROM $idem_outbox WHERE version = 2 AND substr(payload, 2, 8) <> $secret;

-- name: count_held_with_other_secrets
$select count(*) FROM $idem_held WHERE version = 2 AND substr(payload, 2, 8) <> $secret;
