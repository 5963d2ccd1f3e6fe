//! `Idempotency-Key` for actix-web.
//!
//! ```
//! use actix_web::{App, HttpResponse, Responder, post, test, web};
//! use diesel::{SqliteConnection, r2d2};
//! use idem_diesel::actix::idempotent;
//!
//! type Pool = r2d2::Pool<r2d2::ConnectionManager<SqliteConnection>>;
//!
//! #[idempotent(key = header("Idempotency-Key"), scope = (), pool = pool)]
//! #[post("/payments")]
//! fn pay(pool: web::Data<Pool>, cents: web::Json<i64>, conn: &mut SqliteConnection) -> impl Responder {
//!     HttpResponse::Created()
//! }
//!
//! # #[actix_web::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let pool = Pool::builder().max_size(1).build(r2d2::ConnectionManager::new(":memory:"))?;
//! # idem_diesel::install(&mut pool.get()?)?;
//! let app = test::init_service(App::new().app_data(web::Data::new(pool)).service(pay)).await;
//!
//! let request = |cents| test::TestRequest::post().uri("/payments").insert_header(("idempotency-key", "abc")).set_json(cents);
//! assert_eq!(request(500).send_request(&app).await.status(), 201);
//! assert!(request(500).send_request(&app).await.headers().contains_key("idempotent-replayed"));
//! assert_eq!(request(900).send_request(&app).await.status(), 422);
//! # Ok(()) }
//! ```

pub(crate) mod incoming;
mod response;

use std::fmt;
use std::future::{Ready, ready};
use std::pin::Pin;

use actix_web::body::{BoxBody, MessageBody};
use actix_web::dev::Payload;
use actix_web::http::StatusCode;
use actix_web::{FromRequest, HttpRequest, HttpResponse, Responder, ResponseError};
use idem_core::http::{self, Reply};
use idem_core::{KEY_HEADER, OnError};
/// Makes an actix-web handler idempotent. It takes the options of [`#[idempotent]`](crate::idempotent).
///
/// The body returns any `Responder`. The outward function takes an `HttpRequest` as its last argument, and returns
/// an `HttpResponse`. An `Err`, or a status from 400 up, commits nothing by default. A plain `fn` runs on the
/// blocking pool. With `pool`, a call that has its connection finishes even if its client hangs up.
pub use idem_macros::idempotent_actix as idempotent;

use self::incoming::{Head, headers};
use self::response::{rejection, response};
use super::answer::{self, Answered, Wrapper};
use super::detach::{poll_blocking, run_blocking, run_detached};
use super::framework;
pub use super::key::IdempotencyKey;
use crate::error::Error;
use crate::operation::builder::Operation;
use crate::operation::codec::Format;
use crate::protocol::name::Name;
use crate::store::Store;

/// An operation whose body gives an [`Answer`], which is replayed to duplicates. They wait 5 s for a running call.
///
/// With [`detach`] or [`blocking()`] around its `run_pooled_async` or `run_pooled`, it is the attribute without a macro.
///
/// ```
/// # use diesel::{SqliteConnection, r2d2};
/// # type Pool = r2d2::Pool<r2d2::ConnectionManager<SqliteConnection>>;
/// use actix_web::{HttpRequest, HttpResponse, test::TestRequest, web};
/// use idem_diesel::actix::{Answer, IdempotencyKey, blocking, operation};
/// use idem_diesel::{Error, Identity};
///
/// async fn pay(pool: web::Data<Pool>, key: IdempotencyKey, cents: web::Json<i64>, request: HttpRequest) -> HttpResponse {
///     blocking(&request, move |request| {
///         operation("pay").run_pooled(&pool, Identity::new(&key).argument(&*cents), |_conn, _call| {
///             Answer::of_blocking(&request, Ok::<_, Error>(HttpResponse::Created()))
///         })
///     })
///     .await
/// }
///
/// # #[actix_web::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let pool = Pool::builder().max_size(1).build(r2d2::ConnectionManager::new(":memory:"))?;
/// # idem_diesel::install(&mut pool.get()?)?;
/// let (pool, request) = (web::Data::new(pool), TestRequest::post().to_http_request());
/// let send = |cents| pay(pool.clone(), "abc".into(), web::Json(cents), request.clone());
/// assert_eq!(send(500).await.status(), 201);
/// assert_eq!(send(900).await.status(), 422);
/// # Ok(()) }
/// ```
pub fn operation<'a>(name: impl Into<Name>) -> Operation<'a, Answer> {
    answer::operation(name.into(), answer::replaying())
}

/// Like [`operation`], but it stores no response, and answers duplicates with a 409.
pub fn rejecting<'a>(name: impl Into<Name>) -> Operation<'a, Answer> {
    answer::operation(name.into(), Format::DONE)
}

impl<'a> Operation<'a, Answer> {
    /// Chooses what becomes of a failed request by its status. A 5xx is always released.
    pub fn on_error_status(self, choose: impl Fn(StatusCode) -> OnError + Send + Sync + 'a) -> Self {
        answer::on_error(self, move |status| StatusCode::from_u16(status).map_or(OnError::Release, &choose))
    }
}

/// Runs a call so that it finishes even if the client hangs up, unless it is still waiting for a connection.
pub async fn detach(call: impl Future<Output = Answer> + 'static) -> HttpResponse {
    run_detached(call, |rest| drop(actix_web::rt::spawn(rest.finish()))).await.into()
}

/// Runs a sync call on the blocking pool, where it outlives its client just as under [`detach`].
///
/// Neither a request nor a response of actix's can change threads. So the call gets a copy of the request's
/// method, URI and headers, and its response loses any extensions.
pub fn blocking<F>(request: &HttpRequest, call: F) -> impl Future<Output = HttpResponse> + use<F>
where
    F: FnOnce(HttpRequest) -> Answer + Send + 'static,
{
    let head = Head::of(request);
    async { respond_sent(run_blocking(move || call(head.to_request()).__send()).await) }
}

#[doc(hidden)]
pub async fn __yielding(call: Pin<Box<dyn Future<Output = Sent> + Send>>) -> HttpResponse {
    respond_sent(poll_blocking(call).await)
}

#[doc(hidden)]
pub fn __refuse(error: impl Into<actix_web::Error>) -> HttpResponse {
    HttpResponse::from_error(error)
}

/// The parts of an [`Answer`] that are `Send`.
type Sent = (Reply, Option<Error>);

fn respond_sent(sent: Result<Sent, Error>) -> HttpResponse {
    match sent {
        Ok((reply, error)) => response(reply, None, error),
        Err(error) => respond(Err(error)),
    }
}

fn respond(answer: Result<Answer, Error>) -> HttpResponse {
    answer.unwrap_or_else(|error| Answer(Answered::Refused(error))).into()
}

/// A whole response: a handler's, a replay, or one of idem's own.
///
/// idem's own carry their [`Error`] as an extension, for middleware that logs.
#[must_use]
pub struct Answer(Answered<HttpResponse<()>>);

impl Answer {
    /// Reads a handler's response to its end.
    pub fn of<T, E>(request: &HttpRequest, result: Result<T, E>) -> Pin<Box<dyn Future<Output = Self>>>
    where
        Result<T, E>: Responder,
    {
        Self::within(Store::of_process(), request, result)
    }

    /// Like [`of`](Self::of), inside [`blocking()`].
    pub fn of_blocking<T, E>(request: &HttpRequest, result: Result<T, E>) -> Self
    where
        Result<T, E>: Responder,
    {
        pollster::block_on(Self::of(request, result))
    }

    /// Like [`of`](Self::of), within the limits of the operation's own store.
    pub fn within<T, E>(
        store: &Store,
        request: &HttpRequest,
        result: Result<T, E>,
    ) -> Pin<Box<dyn Future<Output = Self>>>
    where
        Result<T, E>: Responder,
    {
        let returned_err = result.is_err();
        Self::read(store, result.respond_to(request).map_into_boxed_body(), returned_err)
    }

    /// Like [`within`](Self::within), inside [`blocking()`].
    pub fn within_blocking<T, E>(store: &Store, request: &HttpRequest, result: Result<T, E>) -> Self
    where
        Result<T, E>: Responder,
    {
        pollster::block_on(Self::within(store, request, result))
    }

    #[doc(hidden)]
    pub fn __send(self) -> Sent {
        let (reply, _, error) = self.0.into_reply();
        (reply, error)
    }

    fn read(
        store: &Store,
        response: HttpResponse,
        returned_err: bool,
    ) -> Pin<Box<dyn Future<Output = Self>>> {
        let limits = store.limits();
        let (mut parts, mut body) = response.into_parts();
        parts.headers_mut().retain(|name, _| !http::is_framing(name.as_str()));
        let head = Reply::new(parts.status().as_u16(), []);
        let head = parts
            .headers()
            .iter()
            .fold(head, |head, (name, value)| head.header(name.as_str(), value.as_bytes()));
        let chunks = futures_util::stream::poll_fn(move |context| Pin::new(&mut body).poll_next(context));
        Box::pin(async move { Self(Answered::collect(limits, head, returned_err, parts, chunks).await) })
    }
}

impl Wrapper for Answer {
    type Extra = HttpResponse<()>;

    fn wrap(answered: Answered<HttpResponse<()>>) -> Self {
        Self(answered)
    }

    fn answered(&self) -> &Answered<HttpResponse<()>> {
        &self.0
    }

    fn answered_mut(&mut self) -> &mut Answered<HttpResponse<()>> {
        &mut self.0
    }
}

impl From<Answer> for HttpResponse {
    fn from(answer: Answer) -> Self {
        let (reply, original, error) = answer.0.into_reply();
        response(reply, original, error)
    }
}

impl Responder for Answer {
    type Body = BoxBody;

    fn respond_to(self, _: &HttpRequest) -> HttpResponse {
        self.into()
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Answer").finish_non_exhaustive()
    }
}

/// idem's own answer to an error, for a handler that calls a plain idempotent function.
impl ResponseError for Error {
    fn status_code(&self) -> StatusCode {
        self.error_response().status()
    }

    fn error_response(&self) -> HttpResponse {
        respond(Err(self.clone()))
    }
}

/// The request's key, if it has one. A bad header is a 400.
///
/// actix turns every failed extractor under an `Option` into `None`, so `Option<IdempotencyKey>` alone would run a
/// call with a malformed header as if it had no key. The attribute asks this first; without it, call this yourself.
pub fn optional_key(request: &HttpRequest) -> actix_web::Result<Option<IdempotencyKey>> {
    framework::optional_key(&headers(request, KEY_HEADER), KEY_HEADER).map_err(|problem| rejection(&problem))
}

impl FromRequest for IdempotencyKey {
    type Error = actix_web::Error;
    type Future = Ready<actix_web::Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(
            framework::key(&headers(request, KEY_HEADER), KEY_HEADER).map_err(|problem| rejection(&problem)),
        )
    }
}
