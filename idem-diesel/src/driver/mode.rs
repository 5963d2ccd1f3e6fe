//! Whether code that is written once is running for the sync API or for the async one.

use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Mode {
    /// Under `block_on`, where waiting blocks the thread.
    #[default]
    Sync,
    /// On tokio.
    #[cfg(feature = "tokio")]
    Async,
}

impl Mode {
    #[cfg_attr(not(feature = "tokio"), allow(clippy::unused_async))]
    pub(crate) async fn pause(self, duration: Duration) {
        match self {
            _ if duration.is_zero() => {}
            Self::Sync => std::thread::sleep(duration),
            #[cfg(feature = "tokio")]
            Self::Async => tokio::time::sleep(duration).await,
        }
    }
}
