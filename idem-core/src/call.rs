//! What a body may ask of its call.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use sha2::{Digest, Sha256};

use crate::canonical;
use crate::cause::Cause;
use crate::new_record::NewRecord;
use crate::random::nonce;

/// Work that waits for the commit.
pub type Hook = Box<dyn FnOnce() + Send>;

/// The running call, for effects outside the database.
///
/// ```
/// # use idem_core as idem_diesel;
/// use idem_diesel::Call;
///
/// // The attribute supplies this argument under `call = call`.
/// fn charge(call: &Call) -> String {
///     call.after_commit(|| println!("charged"));
///     call.downstream_key("charge")
/// }
///
/// # let call = &idem_core::call::without_key().unwrap();
/// assert_eq!(charge(call), charge(call));
/// ```
pub struct Call {
    /// The seed of this call's downstream keys.
    seed: String,
    has_given_key: AtomicBool,
    /// How deep in transactions its body starts.
    depth: AtomicU32,
    hooks: Mutex<Vec<Hook>>,
}

impl Call {
    /// The idempotency key to hand to another system, such as a payment provider: 64 hex digits.
    ///
    /// A retry after a rollback or a crash gets the same one. If the call's key is forgotten or expires, and then runs
    /// again, it gets another. Use one label for each request that the body makes. A call without a key gets random
    /// ones. [`key_as_uuid`] gives a shorter form.
    pub fn downstream_key(&self, label: &str) -> String {
        self.has_given_key.store(true, Relaxed);
        downstream_key(&self.seed, &canonical::string(label))
    }

    /// Runs `hook` once the call has committed: at most once, and never on a replay.
    ///
    /// A crash just after the commit loses the hook, so what must not be lost goes in an outbox. A nested call's
    /// hooks wait for the outer call. Inside a transaction of yours, also one between the two calls, idem cannot see
    /// the commit, and the call fails with
    /// [`AfterCommitInTransaction`](crate::ErrorKind::AfterCommitInTransaction). If a hook panics, the others still
    /// run, and the panic then reaches the caller.
    pub fn after_commit(&self, hook: impl FnOnce() + Send + 'static) {
        self.hooks().push(Box::new(hook));
    }

    fn hooks(&self) -> MutexGuard<'_, Vec<Hook>> {
        self.hooks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").finish_non_exhaustive()
    }
}

/// The key for another system. `seed` is a record's `downstream_seed`, and `label` is canonical text.
pub fn downstream_key(seed: &str, label: &str) -> String {
    hex::encode(Sha256::digest(format!("idem:1:[{seed},{label}]")))
}

/// A downstream key as a UUID of 36 characters, for a provider that refuses 64 hex digits.
///
/// Equal keys give equal UUIDs. Do not change the form while calls are open: the provider would see a new request.
///
/// ```
/// # use idem_core as idem_diesel;
/// // What `call.downstream_key("charge")` gave, or what a `call` step was handed.
/// let key = "8953c00da4169ddeb81a7ba2b8d14b73d38d61a219c5c88359274ee14ac7df3e";
/// assert_eq!(idem_diesel::key_as_uuid(key), "c044e494-6305-40b1-bbcc-a3cc9880af40");
/// ```
pub fn key_as_uuid(key: &str) -> String {
    let digest = Sha256::digest(key);
    // Version 4 is the one that every validator accepts.
    uuid::Builder::from_random_bytes(std::array::from_fn(|at| digest[at])).into_uuid().to_string()
}

fn with_seed(seed: String) -> Call {
    Call { seed, has_given_key: false.into(), depth: 0.into(), hooks: Mutex::default() }
}

/// A call whose downstream keys are random.
pub fn without_key() -> Result<Call, Cause> {
    Ok(with_seed(nonce()?))
}

/// The call that has inserted this record.
pub fn of(record: &NewRecord) -> Call {
    with_seed(record.downstream_seed())
}

/// Stands in for a call that is refused before it starts.
pub fn never_run() -> Call {
    with_seed(String::new())
}

/// Whether the body has asked for a downstream key.
pub fn has_given_key(call: &Call) -> bool {
    call.has_given_key.load(Relaxed)
}

/// Removes and returns the hooks that the body has added so far.
pub fn take_hooks(call: &Call) -> Vec<Hook> {
    std::mem::take(&mut call.hooks())
}

/// Notes how deep in transactions the call's body starts.
pub fn set_depth(call: &Call, depth: u32) {
    call.depth.store(depth, Relaxed);
}

/// What `set_depth` has noted.
pub fn depth(call: &Call) -> u32 {
    call.depth.load(Relaxed)
}
