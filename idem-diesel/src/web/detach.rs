//! Letting a call that has started finish, even if its client hangs up.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use idem_core::ErrorKind;

use crate::error::Error;
use crate::operation::client::{CLIENT, Client};

/// A call with its client and its span, which can move to a task of its own.
#[cfg(feature = "tracing")]
pub(super) type Movable<F> = Pin<Box<tracing::instrument::Instrumented<WithClient<F>>>>;
#[cfg(not(feature = "tracing"))]
pub(super) type Movable<F> = Pin<Box<WithClient<F>>>;

type WithClient<F> = tokio::task::futures::TaskLocalFuture<Arc<Client>, F>;

/// Runs `call` in the handler's own task. If the handler is dropped, `spawn` gets what is left of the call.
pub(super) async fn run_detached<F: Future>(call: F, spawn: fn(Movable<F>)) -> F::Output {
    let client = Arc::<Client>::default();
    let call = CLIENT.scope(client.clone(), call);
    #[cfg(feature = "tracing")]
    let call = tracing::Instrument::in_current_span(call);
    let mut running = Running { call: Some(Box::pin(call)), client, spawn };
    std::future::poll_fn(|context| {
        // The call is out of `running` while it is polled, so one that has ended or panicked is never spawned.
        let Some(mut call) = running.call.take() else { return Poll::Pending };
        let polled = call.as_mut().poll(context);
        running.call = polled.is_pending().then_some(call);
        polled
    })
    .await
}

struct Running<F> {
    call: Option<Movable<F>>,
    client: Arc<Client>,
    spawn: fn(Movable<F>),
}

impl<F> Drop for Running<F> {
    fn drop(&mut self) {
        if let Some(call) = self.call.take()
            && self.client.hang_up()
            && tokio::runtime::Handle::try_current().is_ok()
        {
            (self.spawn)(call);
        }
    }
}

/// Runs `work` on the blocking pool, in the request's span. Its panic becomes the handler's own.
pub(super) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    struct HangUpOnDrop(Arc<Client>);

    impl Drop for HangUpOnDrop {
        fn drop(&mut self) {
            self.0.hang_up();
        }
    }

    let client = Arc::<Client>::default();
    let _hang_up = HangUpOnDrop(client.clone());
    #[cfg(feature = "tracing")]
    let work = {
        let span = tracing::Span::current();
        move || span.in_scope(work)
    };
    let task = tokio::task::spawn_blocking(|| CLIENT.sync_scope(client, work));
    task.await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Error::of(ErrorKind::OutcomeUnknown),
    })
}
