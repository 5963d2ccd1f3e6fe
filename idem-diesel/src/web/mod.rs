//! What the frameworks share: a handler's response as the result of an operation.

#[cfg(feature = "actix")]
pub mod actix;
#[cfg(feature = "axum")]
pub mod axum;
mod key;
pub(crate) mod probe;

use std::pin::pin;

use futures_util::{Stream, StreamExt};
use idem_core::fault::{ErrorKind, Fault};
use idem_core::http::{self, Collector, Reply};
use idem_core::options::{OnError, Options};
use idem_core::record::RecordKind;

use crate::run::{Codec, Format};
use crate::{Error, Name, Operation};

/// A response, and what its framework attached to it that cannot be stored.
pub(crate) enum Answered<Extra> {
    Ran { reply: Reply, failed: bool, extra: Extra },
    Replayed(Reply),
    Refused(Error),
}

impl<Extra> Answered<Extra> {
    /// Reads the response's body to its end.
    async fn collect<B: AsRef<[u8]>, E>(
        head: Reply,
        returned_err: bool,
        extra: Extra,
        body: impl Stream<Item = Result<B, E>>,
    ) -> Self {
        let (mut body, mut collector) = (pin!(body), Collector::start());
        let collected = async {
            loop {
                // A stream that is always ready must not keep the thread from other requests.
                tokio::task::coop::consume_budget().await;
                match tokio::time::timeout(collector.time_left()?, body.next()).await {
                    Ok(Some(Ok(chunk))) => collector.push(chunk.as_ref())?,
                    Ok(None) => return Ok(()),
                    Ok(Some(Err(_))) | Err(_) => return Err(Fault::from(ErrorKind::ResponseIncomplete)),
                }
            }
        };
        match collected.await {
            Ok(()) => Self::Ran {
                failed: http::is_failure(returned_err, head.status()),
                reply: collector.finish(head),
                extra,
            },
            Err(fault) => Self::Refused(Error::of(fault)),
        }
    }

    fn into_reply(self) -> (Reply, Option<Extra>, Option<Error>) {
        match self {
            Self::Ran { reply, extra, .. } => (reply, Some(extra), None),
            Self::Replayed(reply) => (reply, None, None),
            Self::Refused(error) => (http::answer(&http::problem(error.kind())), None, Some(error)),
        }
    }
}

/// A framework's public wrapper around [`Answered`].
trait Wrapper: Sized {
    type Extra;

    fn wrap(answered: Answered<Self::Extra>) -> Self;
    fn answered(&self) -> &Answered<Self::Extra>;
}

fn replaying<A: Wrapper>() -> Format<A> {
    Format {
        kind: RecordKind::Http,
        store: |answer| match answer.answered() {
            Answered::Ran { reply, .. } => http::encode(reply).map(|stored| (answer, stored)),
            _ => Err(ErrorKind::ResponseIncomplete.into()),
        },
        replay: |stored| http::decode(stored).map(|reply| A::wrap(Answered::Replayed(reply))),
    }
}

fn operation<'a, A: Wrapper>(name: Name, values: Format<A>) -> Operation<'a, A> {
    let codec = Codec {
        values,
        errors: None,
        is_failure: |answer| !matches!(answer.answered(), Answered::Ran { failed: false, .. }),
        fail: |error| A::wrap(Answered::Refused(error)),
    };
    Operation { name, options: Options { ttl: Some(http::DEFAULT_TTL), ..Options::default() }, codec }
}

fn on_error<'a, A: Wrapper>(
    mut operation: Operation<'a, A>,
    choose: impl Fn(u16) -> OnError + Send + Sync + 'a,
) -> Operation<'a, A> {
    let choose = move |answer: &A| match answer.answered() {
        Answered::Ran { reply, .. } => http::on_error(reply.status(), || choose(reply.status())),
        _ => OnError::Release,
    };
    operation.codec.errors = Some((replaying(), Box::new(choose)));
    operation
}

/// Carries the request's span into a task.
fn in_span<F: Future>(work: F) -> impl Future<Output = F::Output> {
    #[cfg(feature = "tracing")]
    let work = tracing::Instrument::in_current_span(work);
    work
}

/// Runs `work` on the blocking pool, in the request's span.
fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> tokio::task::JoinHandle<T> {
    #[cfg(feature = "tracing")]
    let work = {
        let span = tracing::Span::current();
        move || span.in_scope(work)
    };
    tokio::task::spawn_blocking(work)
}

/// A task's panic becomes the handler's own, for middleware that catches panics.
async fn join<T>(task: tokio::task::JoinHandle<T>) -> Result<T, Error> {
    task.await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Error::of(ErrorKind::OutcomeUnknown),
    })
}
