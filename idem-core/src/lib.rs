//! Keys, records and decisions behind `idem-diesel`, without any I/O.
//!
//! Applications depend on `idem-diesel`, which re-exports what they need from here. The rest of this crate
//! serves `idem-diesel` alone, which pins its exact version.

#![warn(missing_docs, missing_debug_implementations)]
#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod call;
pub mod canonical;
pub mod claim;
pub mod fault;
#[cfg(feature = "http")]
pub mod http;
pub mod identity;
pub mod intent;
pub mod options;
pub mod outcome;
pub mod record;
pub mod settings;
#[cfg(feature = "signed-keys")]
pub mod signed;
pub mod value;
