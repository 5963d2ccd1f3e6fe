//! A handler's response, as the result of an operation.

use std::pin::pin;

use futures_util::{Stream, StreamExt};
use idem_core::cause::{Cause, ErrorKind};
use idem_core::http::{self, BodyCollector, Problem, Reply};
use idem_core::limits::Limits;
use idem_core::record::RecordKind;
use idem_core::{OnError, settings};

use crate::error::Error;
use crate::operation::builder::Operation;
use crate::operation::codec::{Codec, Format};
use crate::protocol::call::Spec;
use crate::protocol::name::Name;
use crate::warnings::{OncePerOperation, warn};

/// A response, and what its framework attached to it that cannot be stored.
#[allow(missing_docs, missing_debug_implementations)]
pub enum Answered<Extra> {
    Ran {
        reply: Reply,
        failed: bool,
        extra: Extra,
    },
    Replayed(Reply),
    Refused(Error),
    /// The request was refused before any call.
    Problem(Problem),
}

impl<Extra> Answered<Extra> {
    /// Reads the response's body to its end.
    pub(super) async fn collect<B: AsRef<[u8]>, E>(
        limits: Limits,
        head: Reply,
        returned_err: bool,
        extra: Extra,
        body: impl Stream<Item = Result<B, E>>,
    ) -> Self {
        let mut body = pin!(body);
        let mut collector = BodyCollector::start(&limits);
        let collected = async {
            let mut chunks = 0_u8;
            loop {
                // A stream that is always ready must not keep the thread from other requests.
                chunks = chunks.wrapping_add(1);
                if chunks == 0 {
                    tokio::task::coop::consume_budget().await;
                }
                match tokio::time::timeout(collector.time_left()?, body.next()).await {
                    Ok(Some(Ok(chunk))) => collector.push(chunk.as_ref())?,
                    Ok(None) => return Ok(()),
                    Ok(Some(Err(_))) | Err(_) => return Err(Cause::from(ErrorKind::ResponseIncomplete)),
                }
            }
        };
        match collected.await {
            Ok(()) => Self::Ran {
                failed: http::is_failure(returned_err, head.status()),
                reply: collector.finish(head),
                extra,
            },
            Err(cause) => Self::Refused(Error::of(cause)),
        }
    }

    pub(super) fn into_reply(self) -> (Reply, Option<Extra>, Option<Error>) {
        match self {
            Self::Ran { reply, extra, .. } => (reply, Some(extra), None),
            Self::Replayed(reply) => (reply, None, None),
            Self::Problem(problem) => (settings::problem_reply(&problem), None, None),
            Self::Refused(error) => {
                warn_of_mistake(&error);
                (settings::problem_reply(&http::problem(error.kind())), None, Some(error))
            }
        }
    }
}

/// Prints errors that need a change to the program, as the client sees only a 500.
fn warn_of_mistake(error: &Error) {
    static WARNED: OncePerOperation = OncePerOperation::new();
    if matches!(error.kind(), ErrorKind::Renamed | ErrorKind::FieldNotCompared | ErrorKind::NameClash)
        && WARNED.is_first(error.operation().unwrap_or_default())
    {
        warn(&error.to_string());
    }
}

/// A framework's public wrapper around [`Answered`].
#[doc(hidden)]
pub trait Wrapper: Sized {
    type Extra;

    fn wrap(answered: Answered<Self::Extra>) -> Self;
    fn answered(&self) -> &Answered<Self::Extra>;
    fn answered_mut(&mut self) -> &mut Answered<Self::Extra>;
}

pub(super) fn replaying<A: Wrapper>() -> Format<A> {
    Format {
        kind: RecordKind::Http,
        encode: |answer, limit| match answer.answered() {
            Answered::Ran { reply, .. } if reply.body().len() > limit => {
                Err(Cause::new(ErrorKind::ResponseTooLarge, format!("the limit is {limit} bytes")))
            }
            Answered::Ran { reply, .. } => http::encode(reply),
            _ => Err(ErrorKind::ResponseIncomplete.into()),
        },
        decode: |stored, _| {
            http::decode(stored).map(|reply| A::wrap(Answered::Replayed(reply))).map_err(Error::of)
        },
        is_read_back: false,
    }
}

pub(super) fn operation<'a, A: Wrapper>(name: Name, values: Format<A>) -> Operation<'a, A> {
    let codec = Codec {
        values,
        errors: None,
        is_failure: |answer| !matches!(answer.answered(), Answered::Ran { failed: false, .. }),
        from_error: |error| A::wrap(Answered::Refused(error)),
    };
    Operation { spec: Spec::new(name), codec }.wait(http::DEFAULT_WAIT)
}

pub(super) fn on_error<'a, A: Wrapper>(
    operation: Operation<'a, A>,
    choose: impl Fn(u16) -> OnError + Send + Sync + 'a,
) -> Operation<'a, A> {
    let choose = move |answer: &A| match answer.answered() {
        Answered::Ran { reply, .. } => http::on_error(reply.status(), || choose(reply.status())),
        _ => OnError::Release,
    };
    operation.with_error_format(replaying(), choose)
}
