//! A copy of a request's body, made while the handler's own extractor reads it.
//!
//! The extractor goes first, so its limit and its rejections apply. If it leaves part of the body for later, as `Multipart`
//! does, idem reads that part ahead, and the handler gets it from the copy.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt};

/// What is always read ahead, whatever the framework's limit. An extractor may stop just short of the body's end.
pub(super) const LEAST_READ_AHEAD: usize = 16 << 10;

pub(super) struct Recording<S>(Arc<Mutex<Shared<S>>>);

struct Shared<S> {
    source: S,
    copy: Recorded,
}

enum Recorded {
    Growing(BytesMut),
    Whole(Bytes),
    /// The body broke off.
    Broken,
}

impl<S, E> Recording<S>
where
    S: Stream<Item = Result<Bytes, E>> + Unpin,
{
    pub(super) fn new(source: S) -> Self {
        Self(Arc::new(Mutex::new(Shared { source, copy: Recorded::Growing(BytesMut::new()) })))
    }

    /// The body, from the first byte that nobody has read yet.
    pub(super) fn reader(&self) -> Reader<S> {
        let position = match &self.lock().copy {
            Recorded::Growing(bytes) => bytes.len(),
            Recorded::Whole(bytes) => bytes.len(),
            Recorded::Broken => 0,
        };
        Reader { recording: Self(self.0.clone()), position }
    }

    /// Reads on. Returns `false` if the body has not ended after `limit` more bytes.
    pub(super) async fn read_ahead(&self, limit: usize) -> Result<bool, E> {
        let mut reader = self.reader();
        let mut count = 0;
        while let Some(chunk) = reader.next().await {
            count += chunk?.len();
            if count > limit {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The body, if it has arrived whole.
    pub(super) fn whole(&self) -> Option<Bytes> {
        if let Recorded::Whole(bytes) = &self.lock().copy { Some(bytes.clone()) } else { None }
    }

    fn lock(&self) -> MutexGuard<'_, Shared<S>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Reader<S> {
    recording: Recording<S>,
    position: usize,
}

impl<S, E> Stream for Reader<S>
where
    S: Stream<Item = Result<Bytes, E>> + Unpin,
{
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<S::Item>> {
        let Self { recording, position } = self.get_mut();
        let Shared { source, copy } = &mut *recording.lock();
        let next = match copy {
            Recorded::Broken => None,
            Recorded::Whole(bytes) => Some(bytes.slice(*position..)).filter(|rest| !rest.is_empty()).map(Ok),
            Recorded::Growing(bytes) if *position < bytes.len() => {
                Some(Ok(Bytes::copy_from_slice(&bytes[*position..])))
            }
            Recorded::Growing(bytes) => {
                let next = ready!(source.poll_next_unpin(context));
                match &next {
                    Some(Ok(chunk)) => bytes.extend_from_slice(chunk),
                    Some(Err(_)) => *copy = Recorded::Broken,
                    None => *copy = Recorded::Whole(bytes.split().freeze()),
                }
                next
            }
        };
        if let Some(Ok(chunk)) = &next {
            *position += chunk.len();
        }
        Poll::Ready(next)
    }
}
