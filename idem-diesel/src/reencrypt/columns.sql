-- Three statements for each column: a page of `Seen`, one row under a lock, and its update.
--
-- A ciphertext has its secret's id in bytes 2 to 9, and a fingerprint in its first eight. No statement waits for a row, so
-- none can be part of a deadlock.

-- name: page_record
-- Takes `after_record` or `after_record_on_mysql`.
$select scope, operation, idem_key, 0, scope <> '' AND kind <> 'deleted' AND kind <> 'running' AND (
    version = 1 AND $includes_clear = 1 OR version = 2 AND (substr(fingerprint, 1, 8) <> $secret
        OR kind <> 'steps' AND substr(response, 2, 8) <> $secret OR substr(request, 3, 16) <> $secret_in_hex))
FROM $table WHERE $statement ORDER BY scope, operation, idem_key LIMIT $limit;

-- name: after_record
(scope, operation, idem_key) > ($scope, $operation, $id);

-- name: after_record_on_mysql
scope > $scope OR scope = $scope AND (operation > $operation OR operation = $operation AND idem_key > $id);

-- name: lock_record
-- Only MySQL and MariaDB run what is in the comments.
$select version = 1 OR kind <> 'steps' AND substr(response, 2, 8) <> $secret OR substr(request, 3, 16) <> $secret_in_hex,
    scope, operation, idem_key, version, kind, fingerprint, response, /*! CAST( */ request /*! AS BINARY) */, 0, NULL, 0
FROM $table WHERE scope = $scope AND operation = $operation AND idem_key = $id AND kind <> 'deleted' AND kind <> 'running'
${AND tenant = $tenant} $for_update $skip_locked;

-- name: update_record
UPDATE $table SET version = 2, fingerprint = $fingerprint, response = $response, request = $request
WHERE scope = $scope AND operation = $operation AND idem_key = $id ${AND tenant = $tenant};

-- name: page_arguments
$select scope, '', id, 0, version = 1 AND $includes_clear = 1 OR version = 2 AND substr(arguments, 2, 8) <> $secret
FROM $idem_runs WHERE id > $id ORDER BY id LIMIT $limit;

-- name: lock_arguments
$select version, arguments, scope, operation, idem_key, '', '' FROM $idem_runs WHERE id = $id ${AND tenant = $tenant}
$for_update $skip_locked;

-- name: update_arguments
UPDATE $idem_runs SET version = 2, arguments = $stored WHERE id = $id ${AND tenant = $tenant};

-- name: page_last_error
$select scope, '', id, 0,
    last_error_version = 1 AND $includes_clear = 1 OR last_error_version = 2 AND substr(last_error, 2, 8) <> $secret
FROM $idem_runs WHERE id > $id ORDER BY id LIMIT $limit;

-- name: lock_last_error
$select last_error_version, last_error, NULL, NULL, NULL, '', '' FROM $idem_runs
WHERE id = $id AND last_error IS NOT NULL ${AND tenant = $tenant} $for_update $skip_locked;

-- name: update_last_error
UPDATE $idem_runs SET last_error_version = 2, last_error = $stored WHERE id = $id ${AND tenant = $tenant};

-- name: page_step
-- Takes `after_step` or `after_step_on_mysql`.
$select COALESCE((SELECT scope FROM $idem_runs WHERE id = steps.run_id ${AND tenant = steps.tenant}), ''), '', run_id, position,
    version = 1 AND $includes_clear = 1 OR version = 2 AND substr(content, 2, 8) <> $secret
FROM $idem_steps AS steps WHERE $statement ORDER BY run_id, position LIMIT $limit;

-- name: after_step
(run_id, position) > ($id, $position);

-- name: after_step_on_mysql
run_id > $id OR run_id = $id AND position > $position;

-- name: lock_step
$select version, content, (SELECT scope FROM $idem_runs WHERE id = $id ${AND tenant = $tenant}),
    (SELECT operation FROM $idem_runs WHERE id = $id ${AND tenant = $tenant}),
    (SELECT idem_key FROM $idem_runs WHERE id = $id ${AND tenant = $tenant}), name, kind
FROM $idem_steps WHERE run_id = $id AND position = $position ${AND tenant = $tenant} $for_update $skip_locked;

-- name: update_step
UPDATE $idem_steps SET version = 2, content = $stored WHERE run_id = $id AND position = $position ${AND tenant = $tenant};

-- name: page_signal
$select '', '', signal_key, 0, version = 1 AND $includes_clear = 1 OR version = 2 AND substr(payload, 2, 8) <> $secret
FROM $idem_signals WHERE signal_key > $id ORDER BY signal_key LIMIT $limit;

-- name: lock_signal
$select version, payload, NULL, NULL, NULL, '', '' FROM $idem_signals WHERE signal_key = $id $for_update $skip_locked;

-- name: update_signal
UPDATE $idem_signals SET version = 2, payload = $stored WHERE signal_key = $id;

-- name: page_sent
$select '', '', id, position, version = 1 AND $includes_clear = 1 OR version = 2 AND substr(payload, 2, 8) <> $secret
FROM $idem_outbox WHERE position > $position ORDER BY position LIMIT $limit;

-- name: lock_sent
$select version, payload, NULL, NULL, message_key, topic, '' FROM $idem_outbox
WHERE position = $position AND id = $id $for_update $skip_locked;

-- name: update_sent
UPDATE $idem_outbox SET version = 2, payload = $stored WHERE position = $position;

-- name: page_held
$select '', '', id, position, version = 1 AND $includes_clear = 1 OR version = 2 AND substr(payload, 2, 8) <> $secret
FROM $idem_held WHERE position > $position ORDER BY position LIMIT $limit;

-- name: lock_held
$select version, payload, NULL, NULL, message_key, topic, '' FROM $idem_held
WHERE position = $position AND id = $id $for_update $skip_locked;

-- name: update_held
UPDATE $idem_held SET version = 2, payload = $stored WHERE position = $position;
