//! Keys, records and decisions behind `idem-diesel`, without any I/O.
//!
//! Applications depend on `idem-diesel`, which re-exports all that is listed here. The hidden modules serve that
//! crate alone, which pins this one's exact version.

#![warn(missing_docs, missing_debug_implementations)]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[doc(hidden)]
pub mod address;
#[doc(hidden)]
pub mod cache_entry;
#[doc(hidden)]
pub mod call;
#[doc(hidden)]
pub mod canonical;
#[doc(hidden)]
pub mod cause;
#[doc(hidden)]
pub mod deploys;
#[doc(hidden)]
pub mod encryption;
#[cfg(feature = "http")]
#[doc(hidden)]
pub mod http;
#[doc(hidden)]
pub mod limits;
#[doc(hidden)]
pub mod new_record;
#[doc(hidden)]
pub mod options;
#[doc(hidden)]
pub mod outcome;
#[doc(hidden)]
pub mod random;
#[doc(hidden)]
pub mod record;
#[doc(hidden)]
pub mod retry;
#[cfg(feature = "http")]
#[doc(hidden)]
pub mod settings;
#[doc(hidden)]
pub mod tenant;
#[doc(hidden)]
pub mod unwritten;
#[doc(hidden)]
pub mod value;

#[doc(hidden)]
pub mod identity;
#[cfg(feature = "encryption")]
mod keyring;
#[cfg(any(feature = "axum", feature = "actix"))]
mod outcome_response;
#[cfg(feature = "signed-keys")]
mod signed;

#[doc(inline)]
#[cfg(feature = "http")]
pub use self::http::{KEY_HEADER, Problem, REPLAYED_HEADER, Reply};
#[cfg(feature = "encryption")]
pub use self::keyring::{Keyring, SecretTooShort};
#[cfg(feature = "http")]
#[doc(inline)]
pub use self::settings::Settings;
#[cfg(feature = "signed-keys")]
pub use self::signed::{IssueError, KeyIssuer};
#[doc(inline)]
pub use self::{
    call::{Call, key_as_uuid},
    canonical::RawBody,
    cause::{Conflict, ErrorKind},
    identity::Identity,
    limits::AlreadyApplied,
    options::{Isolation, OnError},
    outcome::{Outcome, Storable},
    record::RecordKind,
};
