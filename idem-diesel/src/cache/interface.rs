//! What idem needs of a cache.

use std::future::ready;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

/// The value that a [`Request::Get`] found, `None` for any other request, or why the cache could not answer.
pub type Answer = Result<Option<Vec<u8>>, Box<dyn std::error::Error + Send + Sync>>;

/// Keeps bytes under keys for a while. It may lose any of them at any time.
///
/// idem checks each value, so one that is damaged or too old is only a miss. A call waits for each answer, so give up
/// early.
///
/// ```
/// use std::collections::BTreeMap;
/// use std::sync::Mutex;
///
/// use idem_diesel::Store;
/// use idem_diesel::cache::{Answer, Cache, Request};
///
/// #[derive(Default)]
/// struct Unbounded(Mutex<BTreeMap<String, Vec<u8>>>);
///
/// impl Cache for Unbounded {
///     fn send(&self, request: Request<'_>) -> Answer {
///         let mut entries = self.0.lock().unwrap();
///         match request {
///             Request::Get { key, .. } => return Ok(entries.get(key).cloned()),
///             Request::Set { key, value, .. } => _ = entries.insert(key.into(), value.into()),
///             Request::Remove { key, .. } => _ = entries.remove(key),
///             Request::RemoveAll { prefix, .. } => entries.retain(|key, _| !key.starts_with(prefix)),
///             _ => {}
///         }
///         Ok(None)
///     }
/// }
///
/// let store = Store::new().cache(Unbounded::default());
/// ```
pub trait Cache: Send + Sync + 'static {
    /// Carries out a request of a sync call.
    fn send(&self, request: Request<'_>) -> Answer;

    /// Carries out a request of an async call. The default calls [`send`](Self::send), which must then not block.
    fn send_async<'a>(&'a self, request: Request<'a>) -> Pin<Box<dyn Future<Output = Answer> + Send + 'a>> {
        Box::pin(ready(self.send(request)))
    }

    /// Whether duplicates of a running call should wait on this cache. A `Get` then brings a marker.
    fn is_gate(&self) -> bool {
        false
    }
}

/// Lets several stores use one cache.
impl<C: Cache + ?Sized> Cache for Arc<C> {
    fn send(&self, request: Request<'_>) -> Answer {
        C::send(self, request)
    }

    fn send_async<'a>(&'a self, request: Request<'a>) -> Pin<Box<dyn Future<Output = Answer> + Send + 'a>> {
        C::send_async(self, request)
    }

    fn is_gate(&self) -> bool {
        C::is_gate(self)
    }
}

/// What idem asks of a [`Cache`]. Answer a request that you do not know with `Ok(None)`.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Request<'a> {
    /// Return the key's value.
    #[non_exhaustive]
    Get {
        /// ASCII letters, digits and colons.
        key: &'a str,
        /// If the key has no value, set this one in the same atomic step, for this long, and return `None`.
        marker: Option<(&'a [u8], Duration)>,
    },
    /// Set the key's value.
    #[non_exhaustive]
    Set {
        /// The key.
        key: &'a str,
        /// The value.
        value: &'a [u8],
        /// How long it is of use. It is at least a millisecond.
        ttl: Duration,
    },
    /// Remove the key's value.
    #[non_exhaustive]
    Remove {
        /// The key.
        key: &'a str,
    },
    /// Remove many values. Only `erase_scope` asks this, so it may be slow.
    #[non_exhaustive]
    RemoveAll {
        /// What their keys start with.
        prefix: &'a str,
    },
}

impl std::fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}
