//! What the running code belongs to: calls with their connections and stores, a completer's run, or a test's check.
//!
//! It is a thread-local that is set around a sync body, and around each poll of an async one. So it reaches any depth
//! of the body, and no task or thread that the body spawns.

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

thread_local! {
    static CURRENT: RefCell<CallContext> = const { RefCell::new(CallContext(None)) };
}

/// The key under which a context holds a value: a constant below, or a `Joined` pool's id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Owner(u64);

impl Owner {
    #[cfg(feature = "testing")]
    pub(crate) const CHECK: Self = Self(0);

    #[cfg(feature = "steps")]
    pub(crate) const COMPLETER: Self = Self(1);

    #[cfg(any(feature = "outbox", feature = "steps"))]
    pub(crate) const STORE: Self = Self(2);

    pub(crate) const CALL: Self = Self(3);

    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(4);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

pub(crate) type Value = Arc<dyn Any + Send + Sync>;

/// A list of values, the innermost first. It is public only because the pools' hidden methods return it.
#[derive(Clone, Default)]
pub struct CallContext(Option<Arc<Entry>>);

struct Entry {
    owner: Owner,
    value: Value,
    /// For a connection that is on loan, whether any code has asked for it.
    is_borrowed: Option<AtomicBool>,
    outer: CallContext,
}

impl CallContext {
    pub(crate) fn current() -> Self {
        CURRENT.try_with(|current| current.borrow().clone()).unwrap_or_default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn with(self, owner: Owner, value: Value) -> Self {
        Self(Some(Arc::new(Entry { owner, value, is_borrowed: None, outer: self })))
    }

    /// Like `with`, for a connection that the body is meant to borrow.
    pub(crate) fn with_loan(self, owner: Owner, value: Value) -> Self {
        Self(Some(Arc::new(Entry { owner, value, is_borrowed: Some(false.into()), outer: self })))
    }

    /// Whether the innermost value has been asked for, if it is a loan.
    pub(crate) fn is_borrowed(&self) -> Option<bool> {
        Some(self.0.as_ref()?.is_borrowed.as_ref()?.load(Ordering::Relaxed))
    }

    /// The owner's innermost value. A lent connection is marked as borrowed.
    pub(crate) fn find(&self, wanted: Owner) -> Option<Value> {
        let entry = self.entry(wanted)?;
        if let Some(is_borrowed) = &entry.is_borrowed {
            is_borrowed.store(true, Ordering::Relaxed);
        }
        Some(entry.value.clone())
    }

    /// Like `find`, without marking anything as borrowed.
    pub(crate) fn peek(&self, wanted: Owner) -> Option<Value> {
        self.entry(wanted).map(|entry| entry.value.clone())
    }

    fn entry(&self, wanted: Owner) -> Option<&Entry> {
        let entry = self.0.as_deref()?;
        if entry.owner == wanted { Some(entry) } else { entry.outer.entry(wanted) }
    }

    /// Makes this the current context, until the guard is dropped.
    pub(crate) fn enter(&self) -> Entered {
        Entered(CURRENT.try_with(|current| current.replace(self.clone())).unwrap_or_default())
    }
}

impl fmt::Debug for CallContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallContext").finish_non_exhaustive()
    }
}

/// Holds the context to go back to.
pub(crate) struct Entered(CallContext);

impl Drop for Entered {
    fn drop(&mut self) {
        drop(CURRENT.try_with(|current| current.replace(std::mem::take(&mut self.0))));
    }
}

/// Has `work` run as a part of the current call on whatever thread runs it, as under `spawn_blocking` or `web::block`.
///
/// A `Joined` pool then lends it the call's connection, and `after_commit` waits for the call. The body must wait for
/// `work` to end. The attribute adds this where the body itself hands work on and waits for it, so only a helper
/// that does so needs it.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), tokio::task::JoinError> {
/// let count = tokio::task::spawn_blocking(idem_diesel::in_current_call(|| 7)).await?;
/// # assert_eq!(count, 7);
/// # Ok(()) }
/// ```
pub fn in_current_call<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let context = CallContext::current();
    move || {
        let _entered = context.enter();
        work()
    }
}

/// Like [`in_current_call`], for a future that another task polls.
pub fn future_in_current_call<F: Future>(future: F) -> impl Future<Output = F::Output> {
    within(Some(CallContext::current()), future)
}

/// Polls the future in the context.
pub async fn within<T>(context: Option<CallContext>, future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(future);
    std::future::poll_fn(|task| {
        let _entered = context.as_ref().map(CallContext::enter);
        future.as_mut().poll(task)
    })
    .await
}
