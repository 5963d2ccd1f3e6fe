//! The threads or tasks that call the user's closure.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use super::delivery::Delivery;
use super::dispatch::{Cancel, Dispatch};
use super::lane::Limits;
use super::undelivered::Undelivered;
use crate::driver::interface::BoxFuture;
use crate::driver::mode::Mode;
use crate::worker::signal::lock;
use crate::worker::{jobs, trace};

pub(super) type Results = Vec<Result<(), Undelivered>>;

/// The user's closure.
#[derive(Clone)]
pub(super) struct Publisher {
    pub(super) mode: Mode,
    pub(super) publish: Arc<dyn Fn(Vec<Delivery>) -> BoxFuture<'static, Results> + Send + Sync>,
}

pub(super) struct Senders {
    dispatch: Mutex<Dispatch>,
    publisher: Publisher,
}

impl Senders {
    pub(super) fn new(publisher: Publisher, limits: Limits) -> Arc<Self> {
        Arc::new(Self { dispatch: Mutex::new(Dispatch::new(limits)), publisher })
    }

    pub(super) fn dispatch(&self) -> MutexGuard<'_, Dispatch> {
        lock(&self.dispatch)
    }

    /// Starts a sender, if one is needed. Each sender starts the next, so a fast broker needs only a few.
    pub(super) fn wake(self: &Arc<Self>, worker: Mode) {
        if self.dispatch().add_sender() {
            self.spawn(worker);
        }
    }

    fn spawn(self: &Arc<Self>, worker: Mode) {
        #[cfg(feature = "tokio")]
        if self.publisher.mode == Mode::Async {
            if worker == Mode::Async {
                self.dispatch().allow_many_stalled();
            }
            let (handle, registration) = futures_util::future::AbortHandle::new_pair();
            let job = self.clone().send_all(worker, Some(Arc::new(move || handle.abort())));
            let job = futures_util::future::Abortable::new(job, registration);
            return jobs::spawn(worker, Mode::Async, Box::pin(async { job.await.unwrap_or_default() }));
        }
        jobs::spawn(worker, Mode::Sync, self.clone().send_all(worker, None));
    }

    fn send_all(self: Arc<Self>, worker: Mode, cancel: Option<Cancel>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let mut sent = None;
            loop {
                let (next, needs_another) = {
                    let mut dispatch = self.dispatch();
                    let now = Instant::now();
                    let goes_on =
                        sent.take().is_none_or(|(ticket, results)| dispatch.finish(ticket, results, now));
                    (goes_on.then(|| dispatch.start(now, cancel.as_ref())).flatten(), dispatch.add_sender())
                };
                if needs_another {
                    self.spawn(worker);
                }
                let Some((ticket, messages)) = next else { return };
                sent = Some((ticket, self.send(messages).await));
            }
        })
    }

    /// Gives one result for each message.
    async fn send(&self, mut messages: Vec<Delivery>) -> Results {
        if messages.iter().all(|message| message.unreadable().is_none()) {
            return self.publish(messages).await;
        }
        let refusals: Vec<_> =
            messages.iter().map(|message| message.unreadable().map(Undelivered::refused)).collect();
        messages.retain(|message| message.unreadable().is_none());
        let mut results =
            if messages.is_empty() { Vec::new() } else { self.publish(messages).await }.into_iter();
        refusals.into_iter().filter_map(|refusal| refusal.map(Err).or_else(|| results.next())).collect()
    }

    async fn publish(&self, messages: Vec<Delivery>) -> Results {
        let count = messages.len();
        let causes = messages.iter().filter_map(|message| message.header(trace::HEADER));
        let span = trace::Span::new("idem.deliver", causes);
        let reason = match jobs::unless_panic(span.around((self.publisher.publish)(messages))).await {
            Some(results) if results.len() == count => return results,
            Some(_) => "the relay's closure did not return one result for each message",
            None => "the relay's closure panicked",
        };
        vec![Err(Undelivered::refused(reason)); count]
    }
}
