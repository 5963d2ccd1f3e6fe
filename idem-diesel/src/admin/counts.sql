-- Counts that read at most `$limit` rows. Each gives a `Sample`.

-- name: now
$select $now;

-- name: stored
-- Takes the backend's `oldest_on_..` fragment.
$select count(*), count(*), $now - $statement
FROM (SELECT created_at FROM $table WHERE scope <> '' AND kind <> 'deleted' LIMIT $limit) AS sample;

-- name: expired
-- Takes the backend's `oldest_on_..` fragment.
$select count(*), count(created_at), $now - $statement
FROM (
    SELECT CASE WHEN kind <> 'deleted' THEN created_at END AS created_at FROM $table
    WHERE expires_at <= $timestamp ORDER BY expires_at LIMIT $limit
) AS sample;

-- name: oldest_on_sqlite
min(created_at);

-- name: oldest_on_postgres
(extract(epoch FROM min(created_at)) * 1000000)::int8;

-- name: oldest_on_mysql
TIMESTAMPDIFF(MICROSECOND, '1970-01-01', min(created_at));
