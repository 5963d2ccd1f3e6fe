//! A web handler with steps. Its steps record the handler's own errors, and its record holds the response.

use std::fmt::{self, Debug};

use idem_core::{Identity, OnError, Storable, identity};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::driver::pool::{AsyncPool, Pool};
use crate::error::Error;
use crate::operation::builder::Operation;
use crate::operation::fallible::FromIdemError;
use crate::steps::{AsyncSteps, Steps};
use crate::web::answer::{Answered, Wrapper};
use crate::web::framework::IdempotencyKey;

/// What a run stores of the request itself, as its first argument.
#[derive(Debug)]
pub struct Sent {
    /// The key, if it is a header's.
    pub key: Option<IdempotencyKey>,
    /// The request's canonical text, if that is compared.
    text: Option<String>,
}

impl Sent {
    /// Keeps the key, and turns the request into canonical text.
    pub fn new(
        key: Option<IdempotencyKey>,
        request: Option<http::Request<bytes::Bytes>>,
    ) -> Result<Self, Error> {
        let text = request.map(|request| identity::request_text(&request)).transpose().map_err(Error::of)?;
        Ok(Self { key, text })
    }

    /// Has the identity compare the request in place of the arguments, if the handler does.
    pub fn compare(self, identity: Identity) -> Identity {
        self.text.into_iter().fold(identity, identity::compare_text)
    }
}

impl Serialize for Sent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.key, &self.text).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Sent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(deserializer).map(|(key, text)| Self { key, text })
    }
}

/// The handler's operation. `A` is its framework's `Answer`, and `E` its error.
pub struct HandlerSteps<A, E> {
    answers: Operation<'static, A>,
    errors: Operation<'static, Result<(), E>>,
    finality: fn(&E) -> OnError,
}

impl<A: Wrapper, E: FromIdemError + Debug + 'static> HandlerSteps<A, E> {
    /// An operation for which no error is final.
    pub fn new(answers: Operation<'static, A>) -> Self {
        Self { answers, errors: Operation::new(""), finality: |_| OnError::Release }
    }

    /// Says which errors are final.
    #[must_use]
    pub fn on_error(self, finality: fn(&E) -> OnError) -> Self
    where
        E: Storable,
    {
        Self { errors: self.errors.on_error(finality), finality, ..self }
    }

    /// Returns a function that marks the handler's answer as either ending the run or leaving it open.
    pub fn ending<T>(&self, returned: &Result<T, E>) -> impl FnOnce(A) -> A + use<A, E, T> {
        let is_final = returned.as_ref().err().map(|error| (self.finality)(error) != OnError::Release);
        move |mut answer| {
            if let Answered::Ran { reply, failed, .. } = answer.answered_mut() {
                *failed = !is_final.unwrap_or(reply.status() < 500);
            }
            answer
        }
    }

    /// `Operation::run_steps`.
    pub fn run_steps<P: Pool + Sync>(
        &self,
        pool: &P,
        identity: Identity,
        body: impl FnOnce(&mut Steps<'_, P::Connection, E>) -> A,
    ) -> A {
        self.answers.run_attempt(&self.errors.codec, describe, pool, identity, body)
    }

    /// `Operation::run_steps_async`.
    pub async fn run_steps_async<P: AsyncPool + Clone + Send + 'static>(
        &self,
        pool: &P,
        identity: Identity,
        body: impl AsyncFnOnce(&mut AsyncSteps<'_, P::Connection, E>) -> A,
    ) -> A {
        self.answers.run_attempt_async(&self.errors.codec, describe, pool, identity, body).await
    }
}

fn describe<A: Wrapper>(answer: &A) -> String {
    match answer.answered() {
        Answered::Ran { reply, .. } => format!("the handler answered {}", reply.status()),
        Answered::Refused(error) => error.to_string(),
        Answered::Replayed(_) | Answered::Problem(_) => String::new(),
    }
}

impl<A, E> Debug for HandlerSteps<A, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.answers.fmt(f)
    }
}
