//! A cache in the process's own memory.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use quick_cache::Weighter;

use super::interface::{Answer, Cache, Request};

/// About what the cache's own tables take for each entry.
const OVERHEAD_BYTES: usize = 128;
/// The cache sizes its tables by a guess of the number of entries.
const USUAL_ENTRY_BYTES: u64 = 512;

type Value = (Arc<[u8]>, Instant);

/// A [`Cache`] in this process's memory. Clones share their entries.
///
/// ```
/// use idem_diesel::{MemoryCache, Store};
///
/// let store = Store::new().cache(MemoryCache::new(64 << 20));
/// ```
#[derive(Clone)]
pub struct MemoryCache(Arc<quick_cache::sync::Cache<String, Value, Size>>);

impl MemoryCache {
    /// A cache whose entries take at most about this many bytes.
    pub fn new(max_bytes: u64) -> Self {
        let entries = usize::try_from((max_bytes / USUAL_ENTRY_BYTES).clamp(1, 1 << 20)).unwrap_or(1);
        Self(Arc::new(quick_cache::sync::Cache::with_weighter(entries, max_bytes.min(1 << 48), Size)))
    }
}

impl Cache for MemoryCache {
    fn send(&self, request: Request<'_>) -> Answer {
        match request {
            Request::Get { key, .. } => {
                let found = self.0.get(key).filter(|(_, deadline)| Instant::now() < *deadline);
                return Ok(found.map(|(value, _)| value.to_vec()));
            }
            Request::Set { key, value, ttl } => {
                self.0.insert(key.into(), (value.into(), Instant::now() + ttl));
            }
            Request::Remove { key } => drop(self.0.remove(key)),
            Request::RemoveAll { prefix } => self.0.retain(|key, _| !key.starts_with(prefix)),
        }
        Ok(None)
    }
}

impl fmt::Debug for MemoryCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryCache").field("bytes", &self.0.weight()).finish_non_exhaustive()
    }
}

#[derive(Clone)]
struct Size;

impl Weighter<String, Value> for Size {
    fn weight(&self, key: &String, (value, _): &Value) -> u64 {
        (key.len() + value.len() + OVERHEAD_BYTES) as u64
    }
}
