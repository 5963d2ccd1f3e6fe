//! An insert whose key is the business table's own unique index.

pub(crate) mod insert;
mod order;
pub(crate) mod query;
