//! What the running code is a part of: calls that lend their connection, a completer's run, and a test's check.
//!
//! It is a thread-local that is set around a sync body, and around each poll of an async one. So it reaches any depth
//! of the body, and no task or thread that the body spawns.

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

thread_local! {
    static CURRENT: RefCell<CallContext> = const { RefCell::new(CallContext(None)) };
}

/// What a value in a context belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Owner(u64);

impl Owner {
    #[cfg(feature = "testing")]
    pub(crate) const CHECK: Self = Self(0);

    #[cfg(feature = "steps")]
    pub(crate) const COMPLETER: Self = Self(1);

    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(2);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

pub(crate) type Value = Arc<dyn Any + Send + Sync>;

/// A list of values, the innermost first. It is public only because the pools' hidden methods return it.
#[derive(Clone, Default)]
pub struct CallContext(Option<Arc<(Owner, Value, CallContext)>>);

impl CallContext {
    pub(crate) fn current() -> Self {
        CURRENT.try_with(|current| current.borrow().clone()).unwrap_or_default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn with(self, owner: Owner, value: Value) -> Self {
        Self(Some(Arc::new((owner, value, self))))
    }

    pub(crate) fn find(&self, wanted: Owner) -> Option<Value> {
        let (owner, value, outer) = &**self.0.as_ref()?;
        if *owner == wanted { Some(value.clone()) } else { outer.find(wanted) }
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
/// A `Joined` pool then lends it the call's connection. The body must wait for `work` to end.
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

/// Polls the future in the context.
pub async fn within<T>(context: Option<CallContext>, future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(future);
    std::future::poll_fn(|task| {
        let _entered = context.as_ref().map(CallContext::enter);
        future.as_mut().poll(task)
    })
    .await
}
