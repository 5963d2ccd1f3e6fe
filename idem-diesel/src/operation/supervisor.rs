//! Running an async body in its context, and until its deadline.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::task::unconstrained;
use tokio::time::{Instant, Sleep};

use crate::context::{CallContext, Entered};

/// Watches one run of an async body.
pub(crate) struct Supervisor {
    timer: Option<Pin<Box<Sleep>>>,
    context: CallContext,
}

impl Supervisor {
    pub(super) fn new(deadline: Option<Instant>, context: CallContext) -> Self {
        Self { timer: deadline.map(|deadline| Box::pin(tokio::time::sleep_until(deadline))), context }
    }

    /// Gives the body's result, or `None` at the deadline.
    pub(crate) fn run<F: Future>(self, body: Pin<&mut Option<F>>) -> Supervised<'_, F> {
        Supervised { supervisor: self, body }
    }

    fn enter(&self) -> Entered {
        self.context.enter()
    }

    // `unconstrained`, as a body that spends the task's whole tokio budget would keep the timer from ever firing.
    fn is_late(&mut self, context: &mut Context<'_>) -> bool {
        self.timer.as_mut().is_some_and(|timer| Pin::new(&mut unconstrained(timer)).poll(context).is_ready())
    }
}

/// A hand-written future, as users' crates compile it for each body and an `async fn` would cost more.
pub(crate) struct Supervised<'a, F> {
    supervisor: Supervisor,
    body: Pin<&'a mut Option<F>>,
}

impl<F: Future> Future for Supervised<'_, F> {
    type Output = Option<F::Output>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { supervisor, body } = self.get_mut();
        let _entered = supervisor.enter();
        let Some(body) = body.as_mut().as_pin_mut() else { return Poll::Ready(None) };
        match body.poll(context) {
            Poll::Ready(result) => Poll::Ready(Some(result)),
            Poll::Pending if supervisor.is_late(context) => Poll::Ready(None),
            Poll::Pending => Poll::Pending,
        }
    }
}

/// The body's destructors are a part of the call too.
impl<F> Drop for Supervised<'_, F> {
    fn drop(&mut self) {
        let _entered = self.supervisor.enter();
        self.body.set(None);
    }
}
