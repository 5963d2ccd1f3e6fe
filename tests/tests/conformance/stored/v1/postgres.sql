CREATE TABLE idem_keys (
    scope text NOT NULL COLLATE pg_catalog."C",
    operation text NOT NULL COLLATE pg_catalog."C",
    idem_key text NOT NULL COLLATE pg_catalog."C",
    fingerprint bytea,
    version smallint NOT NULL,
    kind text NOT NULL,
    response bytea,
    request text,
    created_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone
);
INSERT INTO idem_keys (scope, operation, idem_key, fingerprint, version, kind, response, request, created_at, expires_at) VALUES ('"north"', 'value', '[7,"ü ''"]', '\xd83eb53986eca8db1f23eb39ca933e26da37894240c2aab85d85be0f072bb36a', 1, 'value', '\x5b312c302e33303030303030303030303030303030342c2265393034643462353331303031343964363666333935363339653066306537346335373966343631623332333836393738623935336434333363663030663431225d', '[[{"a":null,"é\u000a":1e-1},x"00ff",340282366920938463463374607431768211455]]', '2026-12-26 05:04:57.258705+00', '2126-12-27 05:04:57.258705+00');
INSERT INTO idem_keys (scope, operation, idem_key, fingerprint, version, kind, response, request, created_at, expires_at) VALUES ('null', 'unprinted', '0', NULL, 1, 'value', '\x31', NULL, '2026-12-26 05:04:57.261383+00', NULL);
INSERT INTO idem_keys (scope, operation, idem_key, fingerprint, version, kind, response, request, created_at, expires_at) VALUES ('"north"', 'done', '[7,"k"]', '\xd83eb53986eca8db1f23eb39ca933e26da37894240c2aab85d85be0f072bb36a', 1, 'done', NULL, NULL, '2026-12-26 05:04:57.262812+00', NULL);
INSERT INTO idem_keys (scope, operation, idem_key, fingerprint, version, kind, response, request, created_at, expires_at) VALUES ('"north"', 'error', '[7,"k"]', '\xd83eb53986eca8db1f23eb39ca933e26da37894240c2aab85d85be0f072bb36a', 1, 'error', '\x7b224465636c696e6564223a7b2272756e223a317d7d', NULL, '2026-12-26 05:04:57.26409+00', NULL);
INSERT INTO idem_keys (scope, operation, idem_key, fingerprint, version, kind, response, request, created_at, expires_at) VALUES ('"north"', 'expired', '[7,"k"]', '\xd83eb53986eca8db1f23eb39ca933e26da37894240c2aab85d85be0f072bb36a', 1, 'value', '\x31', NULL, '2026-12-26 05:04:57.265573+00', '2026-12-26 05:04:57.267025+00');
INSERT INTO idem_keys (scope, operation, idem_key, fingerprint, version, kind, response, request, created_at, expires_at) VALUES ('"north"', 'http', '[7,"k"]', '\xd83eb53986eca8db1f23eb39ca933e26da37894240c2aab85d85be0f072bb36a', 1, 'http', '\x3230310a636f6e74656e742d747970653a206170706c69636174696f6e2f6f637465742d73747265616d0a6c6f636174696f6e3a202f610a0a01000a0aff', NULL, '2026-12-26 05:04:57.266916+00', NULL);
ALTER TABLE ONLY idem_keys
    ADD CONSTRAINT idem_keys_pkey PRIMARY KEY (scope, operation, idem_key);
CREATE INDEX idem_keys_expiry ON idem_keys USING btree (expires_at) WHERE (expires_at IS NOT NULL);
