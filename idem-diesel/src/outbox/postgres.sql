-- What only PostgreSQL needs. `floor.rs` explains the floor.

-- name: new_row
-- The transaction gets its id before the message gets its position, which the floor relies on.
SELECT $id, $topic, $key, $lane, $now, $version, $headers, $payload WHERE pg_current_xact_id() IS NOT NULL;

-- name: lock
-- The two timeouts end the session of a frozen relay, both between statements and while the server sends it rows. The second
-- works only over TCP, and the first column says whether the connection is TCP.
SELECT inet_client_addr() IS NOT NULL,
    CASE WHEN $is_nested = 0 THEN set_config('idle_in_transaction_session_timeout', $timeout, true) END,
    CASE WHEN $is_nested = 0 THEN set_config('tcp_user_timeout', $timeout, true) END
FROM $idem_leases WHERE relay = 0 FOR UPDATE;

-- name: floor
-- A table that is truncated or restored has another file, and may start its positions again.
COALESCE((SELECT floor_position FROM $idem_relay WHERE id = 0 AND outbox_file = pg_relation_filenode('$idem_outbox')::int8), 0);

-- name: read_floor
SELECT (SELECT min(position) FROM $idem_outbox WHERE position >= COALESCE(floor_position, 0)),
    pg_snapshot_xmin(pg_current_snapshot())::text::int8, pg_current_xact_id()::text::int8,
    COALESCE(floor_position, 0), COALESCE(safe_position, 0), COALESCE(seen_position, 0), seen_before
FROM (SELECT) AS one LEFT JOIN $idem_relay ON id = 0 AND outbox_file = pg_relation_filenode('$idem_outbox')::int8;

-- name: write_floor
UPDATE $idem_relay SET outbox_file = pg_relation_filenode('$idem_outbox')::int8, floor_position = $floor,
    safe_position = $safe, seen_position = $seen, seen_before = $seen_before
WHERE id = 0;
