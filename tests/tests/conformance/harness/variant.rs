//! Settings that real servers have, and other ways to make the same calls. A part of the suite runs under each.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use idem_diesel::__private::PoolId;
use idem_diesel::cache::Cache;
use idem_diesel::{Identity, Keyring, Store};

use super::Server::{self, Mariadb, Mysql, Postgres, Sqlite};
use super::caches::{self, Emptiable};

pub struct Variant {
    pub name: &'static str,
    pub servers: &'static [Server],
    /// Runs in the new database, before and after the tables are created.
    pub before_tables: &'static str,
    pub after_tables: &'static str,
    /// Runs on each connection of the case.
    pub session: &'static str,
    /// The store's table, if it is not the default one.
    pub table: Option<&'static str>,
    /// Whether each single call is made as a batch of one. This variant runs `SINGLE_CALL_TOPICS`, and the others `CORE`.
    pub is_batched: bool,
    pub cache: Option<fn() -> Arc<dyn Cache>>,
    pub is_encrypted: bool,
    pub layout: Layout,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    OneServer,
    /// With a column `tenant`, by which plain PostgreSQL partitions the tables.
    Partitioned,
    CitusByTenant,
    CitusBySchema,
}

impl Layout {
    pub fn has_tenants(self) -> bool {
        matches!(self, Self::Partitioned | Self::CitusByTenant)
    }

    pub fn is_on_citus(self) -> bool {
        matches!(self, Self::CitusByTenant | Self::CitusBySchema)
    }

    /// Creates the table `name` for a store to colocate with, whose tenants have this type.
    pub fn tenants_table(self, name: &str, of_type: &str) -> String {
        let table = format!("CREATE TABLE {name} (tenant {of_type} NOT NULL, n BIGINT)");
        if self.is_on_citus() {
            return format!(
                "{table}; SET LOCAL citus.shard_count = 4; SELECT create_distributed_table('{name}', 'tenant', colocate_with => 'none')"
            );
        }
        format!("{table}; {}", idem_tests::partitioned(name, "tenant"))
    }
}

/// Where tables have tenants, gives a call without a scope one.
pub fn scoped(identity: Identity) -> Identity {
    let has_tenants = CURRENT.get().layout.has_tenants();
    let has_scope =
        idem_core::new_record::address("any", &identity).is_ok_and(|address| address.scope != "null");
    if has_tenants && !has_scope { identity.scope("anyone") } else { identity }
}

impl Variant {
    /// One case's store, and its cache.
    pub fn new_store(&self) -> (Store, Option<Arc<Emptiable>>) {
        let mut store = self.table.map_or_else(Store::new, |table| Store::new().table(table));
        if self.layout.has_tenants() {
            store = store.colocate_with("tenants");
        }
        if self.is_encrypted {
            store = store.encrypt(Keyring::new(&[7; 32]).unwrap()).encrypt_outbox();
        }
        let cache = self.cache.map(|cache| Emptiable::new(cache()));
        (cache.iter().cloned().fold(store, Store::cache), cache)
    }
}

pub const PLAIN: Variant = Variant {
    name: "",
    servers: &[Sqlite, Postgres, Mariadb, Mysql],
    before_tables: "",
    after_tables: "",
    session: "",
    table: None,
    is_batched: false,
    cache: None,
    is_encrypted: false,
    layout: Layout::OneServer,
};

const fn session(name: &'static str, servers: &'static [Server], session: &'static str) -> Variant {
    Variant { name, servers, session, ..PLAIN }
}

const LATIN1_DATABASE: &str = "ALTER DATABASE CHARACTER SET latin1";

pub static ALL: &[Variant] = &[
    Variant { name: "batch-of-one", is_batched: true, ..PLAIN },
    // This name works only in quotes.
    Variant { name: "other-table", table: Some("Order-1"), ..PLAIN },
    Variant { name: "memory-cache", cache: Some(caches::memory), ..PLAIN },
    #[cfg(feature = "full")]
    Variant { name: "redis-cache", cache: Some(caches::redis), ..PLAIN },
    Variant { name: "encrypted", is_encrypted: true, ..PLAIN },
    Variant { name: "partitioned", servers: &[Postgres], layout: Layout::Partitioned, ..PLAIN },
    Variant { name: "citus-by-tenant", servers: &[Postgres], layout: Layout::CitusByTenant, ..PLAIN },
    Variant { name: "citus-by-schema", servers: &[Postgres], layout: Layout::CitusBySchema, ..PLAIN },
    // The server converts each string that it receives to the database's character set.
    Variant {
        before_tables: LATIN1_DATABASE,
        ..session("latin1-database", &[Mariadb, Mysql], "SET CHARACTER SET utf8mb4")
    },
    Variant {
        before_tables: LATIN1_DATABASE,
        ..session("latin1-client", &[Mariadb, Mysql], "SET NAMES latin1")
    },
    session("no-autocommit", &[Mariadb, Mysql], "SET autocommit = 0"),
    session("snapshot-isolation", &[Mariadb], "SET innodb_snapshot_isolation = ON"),
    session("chained", &[Mariadb, Mysql], "SET completion_type = 'CHAIN'"),
    session("statement-binlog", &[Mariadb, Mysql], "SET binlog_format = 'STATEMENT'"),
    session("safe-updates", &[Mariadb, Mysql], "SET sql_safe_updates = 1"),
    session("statement-timeout", &[Postgres], "SET statement_timeout = '30s'; SET lock_timeout = '30s'"),
    session("statement-timeout", &[Mariadb], "SET max_statement_time = 30"),
    session("statement-timeout", &[Mysql], "SET max_execution_time = 30000"),
    Variant {
        after_tables: "ANALYZE idem_keys",
        ..session("serializable", &[Postgres], "SET default_transaction_isolation = serializable")
    },
    session(
        "long-search-path",
        &[Postgres],
        "SELECT set_config('search_path', '\"$user\", nowhere, ' || current_setting('search_path') || ', public', false)",
    ),
];

pub const SINGLE_CALL_TOPICS: &[&str] = &[
    "calls",
    "causes",
    "cleanup",
    "errors",
    "expiry",
    "failures",
    "input",
    "nesting",
    "races",
    "responses",
    "waiting",
];

/// How the names start of the cases that run under each layout, beside `CORE`.
pub const SHARDED: &[&str] = &[
    "command::a_",
    "expiry::a_",
    "reencrypt::everything_",
    "settling::a_",
    "sharding::",
    "steps_waiting::a_",
    "steps_waiting::signals_expire",
    "stored::third::tenants",
];

pub const CORE: &[&str] = &[
    "batches::a_batch_is_one_transaction_and_shares_records_with_single_calls",
    "batches::each_event_has_an_outcome_of_its_own",
    "batches::a_poison_event_fails_alone",
    "cleanup::a_call_leaves_its_session_as_it_found_it",
    "downstream_keys::each_use_of_a_key_has_its_own_and_each_retry_the_same",
    "downstream_keys::each_run_of_a_key_charges_anew_and_each_attempt_the_same",
    "errors::each_choice_keeps_what_it_says",
    "expiry::a_failed_takeover_frees_the_key",
    "expiry::eight_calls_take_an_expired_record_over_once",
    "failures::an_error_keeps_nothing_and_frees_the_key",
    "input::keys_compare_byte_for_byte",
    "steps_waiting::a_signal_counts_before_the_run_before_the_wait_and_during_it",
    "steps_waiting::a_timeout_stands_and_its_signal_is_listed_as_late",
    "input::text_of_any_script_is_stored_unchanged",
    "nesting::a_call_shares_the_fate_of_the_callers_transaction",
    "nesting::calls_nest",
    "outbox::a_refused_message_is_parked_and_holds_up_only_its_key",
    "races::a_duplicate_of_a_running_call_hears_in_flight",
    "races::sixteen_identical_calls_run_one_body_at_each_level",
    "races::unrelated_serializable_calls_do_not_conflict",
    "records::a_scope_is_listed_page_by_page",
    "records::a_forgotten_key_runs_again",
    "records::erasing_a_scope_spares_the_others",
    "records::a_purge_deletes_the_expired_in_batches",
    "schema::installing_again_keeps_the_records",
    "steps::a_timed_out_charge_is_neither_compensated_nor_changed",
];

/// Under a variant with a cache, the id of the pool that the case's connections stand for.
pub fn pool_id() -> Option<PoolId> {
    STORE.with_borrow(|(_, cache)| cache.as_ref().map(|cache| cache.pool_id.clone()))
}

/// Follows a change that the store's cache cannot hear of.
pub fn empty_cache() {
    STORE.with_borrow(|(_, cache)| cache.iter().for_each(|cache| cache.empty()));
}

thread_local! {
    /// The variant of the case that this thread works for.
    pub static CURRENT: Cell<&'static Variant> = const { Cell::new(&PLAIN) };
    pub static STORE: RefCell<(Store, Option<Arc<Emptiable>>)> = RefCell::default();
}
