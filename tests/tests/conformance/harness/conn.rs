//! A connection of any type, sync or async, behind one interface.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use diesel::connection::Instrumentation;
use diesel::prelude::*;
use futures_util::future::BoxFuture;
use idem_diesel::__private::PoolId;
use idem_diesel::records::{self, Cursor, Record};
use idem_diesel::{
    AsyncHandle, AsyncIdemConnection, Call, Error, Fallible, Handle, IdemConnection, Identity, Insertion,
    Message, Operation, State, Store, outbox, steps,
};
use idem_tests::lone_pool::LonePool;
use serde_json::Value;

use super::variant::scoped;
use super::wait;

diesel::table! {
    pledges (user_id, project_id) {
        user_id -> Integer,
        project_id -> Integer,
        cents -> Integer,
        receipt -> Integer,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Queryable)]
pub struct Pledge {
    pub user_id: i32,
    pub project_id: i32,
    pub cents: i32,
    /// Has a unique index of its own.
    pub receipt: i32,
}

/// A step of Diesel's own transaction manager.
#[derive(Debug, Clone, Copy)]
pub enum Control {
    Begin,
    BeginTest,
    Commit,
    Rollback,
}

pub enum Side<'a> {
    Sync(&'a mut dyn IdemConnection),
    Async(&'a mut dyn AsyncIdemConnection),
}

pub trait Session: Send {
    fn side(&mut self) -> Side<'_>;
    fn send<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, QueryResult<()>>;
    /// Reads the column `n`.
    fn fetch<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, QueryResult<Vec<i64>>>;
    /// Reads the first row of a stream, and drops the rest.
    fn fetch_first<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, QueryResult<Option<i64>>>;
    fn control(&mut self, step: Control) -> BoxFuture<'_, QueryResult<()>>;
    fn insert_once(&mut self, pledge: Pledge) -> BoxFuture<'_, Result<Insertion<Pledge>, Error>>;
    /// Runs the migrations in this folder, or reverts them. Gives how many it ran.
    fn migrate(&mut self, folder: &str, reverts: bool) -> usize;
    fn instrument(&mut self, instrumentation: Box<dyn Instrumentation>);
    /// `outbox::send`, which names no store.
    fn send_to_outbox(&mut self, message: Message) -> Result<String, Error>;
}

pub type Conn = dyn Session;

impl IdemConnection for &mut Conn {
    fn idem_handle(&mut self) -> Handle<'_> {
        let Side::Sync(conn) = self.side() else { panic!("this connection is async") };
        conn.idem_handle()
    }
}

impl AsyncIdemConnection for &mut Conn {
    fn idem_handle(&mut self) -> AsyncHandle<'_> {
        let Side::Async(conn) = self.side() else { panic!("this connection is sync") };
        conn.idem_handle()
    }
}

/// Makes two methods of each function and its twin: one for the variant's store, and one for any.
macro_rules! either {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty = $sync:path, $async:path, $in_store:ident;)*) => {$(
        pub fn $name(&mut self, $($argument: $type),*) -> Result<$result, Error> {
            self.$in_store(&super::store(), $($argument),*)
        }

        pub fn $in_store(mut self: &mut Self, store: &Store, $($argument: $type),*) -> Result<$result, Error> {
            if self.is_async() { wait($async(&mut store.on(&mut self), $($argument),*)) } else { $sync(&mut store.on(&mut self), $($argument),*) }
        }
    )*};
}

// Each pair is made whole, whichever half the cases use.
#[allow(dead_code)]
impl Conn {
    either! {
        install() -> () = idem_diesel::install, idem_diesel::install_async, install_in;
        check() -> () = idem_diesel::check, idem_diesel::check_async, check_in;
        lookup_exactly(name: &str, identity: &Identity) -> Option<Record> = records::lookup, records::lookup_async, lookup_in;
        list(scope: &str, after: Option<Cursor>, limit: u32) -> Vec<Record> = records::list, records::list_async, list_in;
        forget_exactly(name: &str, identity: &Identity) -> bool = records::forget, records::forget_async, forget_in;
        erase_scope(scope: &str) -> u64 = records::erase_scope, records::erase_scope_async, erase_scope_in;
        purge(batch_size: u32) -> u64 = records::purge, records::purge_async, purge_in;
        find(key: &str, limit: u32) -> Vec<Record> = records::find, records::find_async, find_in;
        install_key_index() -> () = records::install_key_index, records::install_key_index_async, install_key_index_in;
        count_with_old_secrets() -> u64 = idem_diesel::count_with_old_secrets, idem_diesel::count_with_old_secrets_async, count_with_old_secrets_in;
        install_all() -> () = idem_diesel::install_all, idem_diesel::install_all_async, install_all_in;
        check_all() -> () = idem_diesel::check_all, idem_diesel::check_all_async, check_all_in;
        install_steps() -> () = steps::install, steps::install_async, install_steps_in;
        check_steps() -> () = steps::check, steps::check_async, check_steps_in;
        list_runs(after: Option<&str>, limit: u32) -> Vec<steps::Run> = steps::list, steps::list_async, list_runs_in;
        list_parked_runs(after: Option<&str>, limit: u32) -> Vec<steps::Run> = steps::list_parked, steps::list_parked_async, list_parked_runs_in;
        retry_run(id: &str) -> bool = steps::retry, steps::retry_async, retry_run_in;
        give_up_run(id: &str) -> bool = steps::give_up, steps::give_up_async, give_up_run_in;
        resend_run(id: &str) -> bool = steps::resend, steps::resend_async, resend_run_in;
        resolve_run(id: &str, value: &Value) -> bool = steps::resolve, steps::resolve_async, resolve_run_in;
        resolve_run_with_error(id: &str, error: &Value) -> bool = steps::resolve_with_error, steps::resolve_with_error_async, resolve_run_with_error_in;
        lookup_run(id: &str) -> Option<steps::Run> = steps::lookup, steps::lookup_async, lookup_run_in;
        list_matching_runs(state: Option<State>, operation: Option<&str>, after: Option<&str>, limit: u32) -> Vec<steps::Run> = steps::list_matching, steps::list_matching_async, list_matching_runs_in;
        summary(limit: u32) -> Vec<idem_diesel::Count> = idem_diesel::summary, idem_diesel::summary_async, summary_in;
        reencrypt(progress: &mut idem_diesel::Reencryption) -> bool = idem_diesel::reencrypt, idem_diesel::reencrypt_async, reencrypt_in;
        list_messages(state: Option<State>, destination: Option<&str>, after: Option<&outbox::Pending>, limit: u32) -> Vec<outbox::Pending> = outbox::list, outbox::list_async, list_messages_in;
        lookup_message(id: &str) -> Option<outbox::Pending> = outbox::lookup, outbox::lookup_async, lookup_message_in;
        retry_destination(name: &str) -> u64 = outbox::retry_destination, outbox::retry_destination_async, retry_destination_in;
        discard_destination(name: &str) -> u64 = outbox::discard_destination, outbox::discard_destination_async, discard_destination_in;
        lookup_signal(key: &str) -> Option<steps::Signal> = steps::lookup_signal, steps::lookup_signal_async, lookup_signal_in;
        runs_status() -> steps::Status = steps::status, steps::status_async, runs_status_in;
        signal(key: &str, payload: &serde_json::Value) -> bool = steps::signal, steps::signal_async, signal_in;
        signal_with(key: &str, payload: &i64, options: steps::SignalOptions) -> bool = steps::signal_with, steps::signal_with_async, signal_with_in;
        forget_signal(key: &str) -> bool = steps::forget_signal, steps::forget_signal_async, forget_signal_in;
        list_late_signals(after: Option<&steps::LateSignal>, limit: u32) -> Vec<steps::LateSignal> = steps::list_late_signals, steps::list_late_signals_async, list_late_signals_in;
        age_runs(age: std::time::Duration) -> () = idem_diesel::testing::age_runs, idem_diesel::testing::age_runs_async, age_runs_in;
        install_outbox() -> () = outbox::install, outbox::install_async, install_outbox_in;
        check_outbox() -> () = outbox::check, outbox::check_async, check_outbox_in;
        list_parked_messages(after: Option<&str>, limit: u32) -> Vec<outbox::Parked> = outbox::list_parked, outbox::list_parked_async, list_parked_messages_in;
        retry_message(id: &str) -> bool = outbox::retry, outbox::retry_async, retry_message_in;
        discard_message(id: &str) -> bool = outbox::discard, outbox::discard_async, discard_message_in;
        list_failing_destinations(after: Option<&str>, limit: u32) -> Vec<outbox::FailingDestination> = outbox::list_failing, outbox::list_failing_async, list_failing_destinations_in;
        outbox_status() -> outbox::Status = outbox::status, outbox::status_async, outbox_status_in;
    }

    pub fn lookup(&mut self, name: &str, identity: &Identity) -> Result<Option<Record>, Error> {
        self.lookup_exactly(name, &scoped(identity.clone()))
    }

    pub fn forget(&mut self, name: &str, identity: &Identity) -> Result<bool, Error> {
        self.forget_exactly(name, &scoped(identity.clone()))
    }

    pub fn send_message(mut self: &mut Self, store: &Store, message: Message) -> Result<String, Error> {
        if self.is_async() {
            wait(outbox::send_async(&mut store.on(&mut self), message))
        } else {
            outbox::send(&mut store.on(&mut self), message)
        }
    }

    pub fn age_records(mut self: &mut Self, age: std::time::Duration) {
        use idem_diesel::testing::{age_records, age_records_async};
        let store = &super::store();
        if self.is_async() {
            wait(age_records_async(&mut store.on(&mut self), age))
        } else {
            age_records(&mut store.on(&mut self), age)
        }
        .unwrap();
        super::variant::empty_cache();
    }

    pub fn is_async(&mut self) -> bool {
        matches!(self.side(), Side::Async(_))
    }

    pub fn run<R>(
        mut self: &mut Self,
        operation: &Operation<R>,
        identity: Identity,
        body: impl FnOnce(&mut Self, &Call) -> R,
    ) -> R {
        let identity = scoped(identity);
        if super::variant::CURRENT.get().is_batched {
            let body = std::cell::Cell::new(Some(body));
            // A batch turns a panic into an error, and a single call passes it on.
            let panic = std::cell::Cell::new(None);
            let body = |conn: &mut Self, _: &_, call: &_| {
                catch_unwind(AssertUnwindSafe(|| body.take().unwrap()(conn, call))).unwrap_or_else(
                    |payload| {
                        panic.set(Some(payload));
                        resume_unwind(Box::new(()))
                    },
                )
            };
            let result = self.run_batch(operation, &[identity], Identity::clone, body).remove(0);
            return panic.take().map_or(result, |payload| resume_unwind(payload));
        }
        if let Some(id) = super::variant::pool_id() {
            return self.run_as_pool(&id, operation, identity, body);
        }
        if self.is_async() {
            return wait(operation.run_async(&mut self, identity, async |conn, call| body(*conn, call)));
        }
        operation.run(&mut self, identity, |conn, call| body(*conn, call))
    }

    /// Runs the call as that pool's only connection, so that it can use a cache.
    pub fn run_as_pool<R>(
        &mut self,
        id: &PoolId,
        operation: &Operation<R>,
        identity: Identity,
        body: impl FnOnce(&mut Self, &Call) -> R,
    ) -> R {
        let is_async = self.is_async();
        let pool = &LonePool::new(self, id.clone());
        if is_async {
            return wait(operation.run_pooled_async(pool, identity, async |conn, call| body(*conn, call)));
        }
        operation.run_pooled(pool, identity, |conn, call| body(*conn, call))
    }

    pub fn run_batch<R, T>(
        mut self: &mut Self,
        operation: &Operation<R>,
        events: &[T],
        identify: fn(&T) -> Identity,
        body: impl Fn(&mut Self, &T, &Call) -> R,
    ) -> Vec<R> {
        let identify = |event: &T| scoped(identify(event));
        if self.is_async() {
            let body = async |conn: &mut &mut Self, event: &T, call: &Call| body(*conn, event, call);
            return wait(operation.run_batch_async(&mut self, events, identify, body));
        }
        operation.run_batch(&mut self, events, identify, |conn, event, call| body(*conn, event, call))
    }

    pub fn run_bulk<R: Fallible, T>(
        mut self: &mut Self,
        operation: &Operation<R>,
        events: &[T],
        identify: fn(&T) -> Identity,
        body: impl Fn(&mut Self, &[(&T, &Call)]) -> Result<Vec<R::Value>, R::Error>,
    ) -> Vec<R> {
        let identify = |event: &T| scoped(identify(event));
        if self.is_async() {
            let body = async |conn: &mut &mut Self, new: &[(&T, &Call)]| body(*conn, new);
            return wait(operation.run_bulk_async(&mut self, events, identify, body));
        }
        operation.run_bulk(&mut self, events, identify, |conn, new| body(*conn, new))
    }

    pub fn execute(&mut self, sql: &str) -> QueryResult<()> {
        wait(self.send(sql))
    }

    #[track_caller]
    pub fn sql(&mut self, sql: &str) {
        self.execute(sql).unwrap();
    }

    #[track_caller]
    pub fn sql_if_any(&mut self, sql: &str) {
        if !sql.is_empty() {
            self.sql(sql);
        }
    }

    /// Gives the text of each statement from now on.
    pub fn statements(&mut self) -> std::sync::mpsc::Receiver<String> {
        let (sender, statements) = std::sync::mpsc::channel();
        self.before_each_statement(move |sql| _ = sender.send(sql.to_owned()));
        statements
    }

    #[track_caller]
    pub fn number(&mut self, sql: &str) -> i64 {
        wait(self.fetch(sql)).unwrap()[0]
    }

    /// How many rows this MySQL or MariaDB session has read so far, in scans of tables and of indexes.
    pub fn rows_read(&mut self) -> i64 {
        let query = |schema| {
            format!(
                "SELECT CAST(sum(variable_value) AS SIGNED) AS n FROM {schema}.session_status
                WHERE variable_name IN ('Handler_read_next', 'Handler_read_prev', 'Handler_read_rnd_next')"
            )
        };
        wait(self.fetch(&query("information_schema")))
            .map_or_else(|_| self.number(&query("performance_schema")), |rows| rows[0])
    }

    #[track_caller]
    pub fn step(&mut self, step: Control) {
        wait(self.control(step)).unwrap();
    }

    /// Calls `hook` with the text of each statement, just before it is sent.
    pub fn before_each_statement(&mut self, mut hook: impl FnMut(&str) + Send + 'static) {
        self.instrument(Box::new(move |event: diesel::connection::InstrumentationEvent<'_>| {
            if let diesel::connection::InstrumentationEvent::StartQuery { query, .. } = event {
                hook(query.to_string().split(" -- binds").next().unwrap());
            }
        }));
    }
}
