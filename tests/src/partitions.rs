//! Plain PostgreSQL's stand-in for a distributed table.

/// The SQL that replaces a table with one that is partitioned by this column.
pub fn partitioned(table: &str, column: &str) -> String {
    format!(
        "ALTER TABLE {table} RENAME TO whole;
        CREATE TABLE {table} (LIKE whole INCLUDING ALL) PARTITION BY HASH ({column});
        CREATE TABLE {table}_0 PARTITION OF {table} FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE {table}_1 PARTITION OF {table} FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO {table} TABLE whole; DROP TABLE whole"
    )
}
