//! What the statements take.

use idem_core::address::Address;
use idem_core::new_record::NewRecord;
use idem_core::record::{self, Stored};

use crate::driver::statement::Statement;
use crate::driver::table::Table;

#[derive(Clone, Copy)]
pub(crate) struct ClaimParams<'a> {
    pub(crate) record: &'a NewRecord,
    /// A guess, which affects only the claim's speed.
    pub(crate) is_likely_new: bool,
}

impl<'a> ClaimParams<'a> {
    /// Whether to replace an expired record, or a marker.
    pub(crate) fn takes_over(self) -> bool {
        self.record.replaces.is_some()
    }

    pub(super) fn fingerprint(self) -> Option<&'a [u8]> {
        self.record.fingerprint.as_ref().map(<[u8; 32]>::as_slice)
    }

    pub(super) fn bind(self, table: &Table, sql: &'static str) -> Statement<'a> {
        bind_address(table, sql, &self.record.address)
            .bytes("fingerprint", self.fingerprint())
            .int("version", self.record.version)
            .text("request", self.record.request.as_deref())
            .int("replaces", self.record.replaces)
            .int("ttl", self.record.ttl)
    }
}

/// A claimed record, and what it is to hold.
#[derive(Clone, Copy)]
pub(crate) struct StoreParams<'a> {
    pub(crate) record: &'a NewRecord,
    pub(crate) stored: &'a Stored,
}

impl<'a> StoreParams<'a> {
    pub(super) fn kind(self) -> &'static str {
        record::kind_name(self.stored.kind)
    }

    pub(super) fn response(self) -> Option<&'a [u8]> {
        Some(&*self.stored.response).filter(|response| !response.is_empty())
    }

    pub(super) fn bind(self, table: &Table, sql: &'static str) -> Statement<'a> {
        bind_address(table, sql, &self.record.address)
            .text("kind", self.kind())
            .bytes("response", self.response())
            .int("ttl", self.record.ttl)
    }
}

pub(crate) fn bind_address<'a>(table: &Table, sql: &'static str, address: &'a Address) -> Statement<'a> {
    Statement::on(table, sql)
        .text("scope", &*address.scope)
        .text("operation", &*address.operation)
        .text("key", &*address.key)
}

/// The records that one call of `erase_scope` or `purge` deletes.
#[derive(Clone, Copy)]
pub(crate) enum Selection<'a> {
    Scope(&'a str),
    Expired,
}

/// Identifies a run of steps. The scope gives its tenant.
#[derive(Clone, Copy)]
pub(crate) struct RunKey<'a> {
    pub(crate) id: &'a str,
    pub(crate) scope: &'a str,
}

impl<'a> RunKey<'a> {
    pub(crate) fn bind(self, table: &Table, sql: &'static str) -> Statement<'a> {
        Statement::on(table, sql).text("run", self.id).text("scope", self.scope)
    }
}
