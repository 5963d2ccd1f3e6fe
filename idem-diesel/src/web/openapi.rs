//! The header and idem's answers in an `OpenAPI` document from [utoipa].
//!
//! Give each handler `params(IdempotencyKey)`, and the document `modifiers(&ANSWERS)`.
//!
//! ```
//! use idem_diesel::openapi::{ANSWERS, IdempotencyKey};
//! use utoipa::OpenApi;
//!
//! #[utoipa::path(post, path = "/refunds", params(IdempotencyKey), responses((status = 201, description = "Refunded")))]
//! async fn refund() {}
//!
//! #[derive(OpenApi)]
//! #[openapi(paths(refund), modifiers(&ANSWERS))]
//! struct Api;
//!
//! let document = Api::openapi().to_json()?;
//! assert!(["Idempotency-Key", "Idempotent-Replayed", "in_flight"].iter().all(|word| document.contains(word)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use idem_core::http::{self, Problem};
use idem_core::{ErrorKind, settings};
use utoipa::openapi::path::{Operation, Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::{
    ContentBuilder, HeaderBuilder, Object, ObjectBuilder, OpenApi, RefOr, Required, Response, Type,
};
use utoipa::{IntoParams, Modify};

pub use super::key::IdempotencyKey;

impl IntoParams for IdempotencyKey {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let description = "A value that is unique to this piece of work, such as a UUID. Send the same value and the \
                           same request on each retry, and the work is done once.";
        let schema = ObjectBuilder::new().schema_type(Type::String).min_length(Some(1)).max_length(Some(255));
        let header = ParameterBuilder::new().name(ANSWERS.header).parameter_in(ParameterIn::Header);
        vec![header.required(Required::True).description(Some(description)).schema(Some(schema)).build()]
    }
}

/// [`Answers`] for the operations that take `Idempotency-Key`.
pub const ANSWERS: Answers = Answers::for_header("Idempotency-Key");

/// Adds the replay header and idem's own answers to each operation that has the key's header among its parameters.
///
/// The answers have the format of your [`Settings`](crate::Settings), so apply those first. Your own descriptions stay.
#[derive(Debug, Clone, Copy)]
pub struct Answers {
    header: &'static str,
}

impl Answers {
    /// For a key under another name, which a handler declares as in `params(("Request-Id" = String, Header))`.
    pub const fn for_header(name: &'static str) -> Self {
        Self { header: name }
    }

    fn applies_to(self, operation: &Operation) -> bool {
        operation.parameters.iter().flatten().any(|parameter| {
            matches!(parameter, RefOr::T(parameter)
                if parameter.parameter_in == ParameterIn::Header && parameter.name.eq_ignore_ascii_case(self.header))
        })
    }

    fn describe(self, operation: &mut Operation) {
        use ErrorKind::{InFlight, Mismatch, OutcomeUnknown, PoolUnavailable};
        for (status, response) in &mut operation.responses.responses {
            if let RefOr::T(response) = response
                && !status.starts_with('5')
            {
                add_header(
                    response,
                    "Idempotent-Replayed",
                    "`true` if this is the stored answer to an earlier request.",
                );
            }
        }
        let conflicts = [InFlight, Mismatch, PoolUnavailable, OutcomeUnknown].map(http::problem);
        for problem in http::key_problems(self.header).iter().chain(&conflicts) {
            add_problem(operation, problem);
        }
    }
}

impl Modify for Answers {
    fn modify(&self, document: &mut OpenApi) {
        for path in document.paths.paths.values_mut() {
            let operations =
                [&mut path.post, &mut path.put, &mut path.patch, &mut path.delete, &mut path.get];
            for operation in operations.into_iter().flatten().filter(|operation| self.applies_to(operation)) {
                self.describe(operation);
            }
        }
    }
}

fn add_problem(operation: &mut Operation, problem: &Problem) {
    let (status, headers, body) = http::into_parts(settings::problem_reply(problem));
    let response =
        operation.responses.responses.entry(status.to_string()).or_insert_with(|| Response::default().into());
    let RefOr::T(response) = response else { return };
    let line = format!("- `{}`: {}", problem.code(), problem.detail());
    if !response.description.contains(&line) {
        response.description = [&*response.description, &line].join("\n").trim_start().into();
    }
    if problem.is_retryable() {
        add_header(response, "Retry-After", "The seconds to wait before a retry with the same key.");
    }
    if let Some((_, media)) = headers.iter().find(|(name, _)| name == "content-type") {
        let media = String::from_utf8_lossy(media).into_owned();
        let schema = (media == "application/problem+json").then(problem_schema);
        let content = ContentBuilder::new().schema(schema).example(serde_json::from_slice(&body).ok());
        response.content.entry(media).or_insert_with(|| content.build().into());
    }
}

fn add_header(response: &mut Response, name: &str, description: &str) {
    let header = HeaderBuilder::new().description(Some(description)).build();
    response.headers.entry(name.into()).or_insert(header.into());
}

fn problem_schema() -> ObjectBuilder {
    let fields = [
        ("type", Type::String),
        ("title", Type::String),
        ("status", Type::Integer),
        ("code", Type::String),
        ("detail", Type::String),
    ];
    fields.into_iter().fold(ObjectBuilder::new(), |schema, (name, kind)| {
        schema.property(name, Object::with_type(kind)).required(name)
    })
}
