-- The statements that distribute the tables on Citus, and that read how they are distributed.

-- name: placement
-- How Citus keeps a table, its colocation group, its distribution column, and whether its shards have copies.
SELECT CASE WHEN partmethod = 'h' THEN 'by column' WHEN partmethod <> 'n' OR repmodel = 't' THEN 'other' ELSE 'one node' END,
    colocationid, CASE WHEN partkey IS NOT NULL THEN column_to_column_name(logicalrelid, partkey) END,
    (SELECT count(*) > count(DISTINCT shardid) FROM pg_dist_shard s JOIN pg_dist_placement USING (shardid)
        WHERE s.logicalrelid = p.logicalrelid)
FROM pg_dist_partition p WHERE logicalrelid = to_regclass('$table');

-- name: has_tables_on_workers
SELECT EXISTS (SELECT FROM pg_dist_placement WHERE groupid <> 0);

-- name: partition_column
SELECT attname::text FROM pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid AND attnum = partattrs[0]
WHERE partrelid = to_regclass('$table') AND partnatts = 1;

-- name: column_type
-- The type without and with its collation. Colocated tables must share both.
SELECT format_type(atttypid, NULL),
    concat(format_type(atttypid, NULL), ' COLLATE ' || nullif(attcollation, 0)::regcollation::text)
FROM pg_attribute WHERE attrelid = to_regclass('$table') AND attname = $column;

-- name: primary_key
SELECT quote_ident(conname), pg_get_constraintdef(oid) FROM pg_constraint
WHERE conrelid = to_regclass('$table') AND contype = 'p';

-- name: begin
-- Processes that install at once take turns.
SELECT pg_advisory_xact_lock(1768187246, 0)::text;

-- name: create_tenants
CREATE TEMPORARY TABLE idem_tenants (scope text COLLATE "C" PRIMARY KEY, tenant text NOT NULL) ON COMMIT DROP;

-- name: scopes
SELECT DISTINCT scope FROM $table WHERE scope > $after ORDER BY scope LIMIT 5000;

-- name: add_tenants
INSERT INTO pg_temp.idem_tenants SELECT * FROM unnest($scopes, $tenants) ON CONFLICT DO NOTHING;

-- name: distribute
SELECT create_distributed_table('$table', 'tenant', colocate_with => $other)::text;

-- name: drop_local_rows
-- Citus copies the rows, and would leave them on the coordinator too, where nothing erases them.
SELECT truncate_local_data_after_distributing_table('$table')::text;
