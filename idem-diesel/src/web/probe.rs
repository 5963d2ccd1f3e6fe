//! Lets the expansion treat some types specially without knowing their names: an inherent method is chosen
//! before a trait's method of the same name.

use std::convert::Infallible;

use idem_core::RawBody;

/// An extractor, whose `content` is what a retry must repeat.
#[derive(Debug)]
pub struct Extracted<'a, T: ?Sized>(pub &'a T);

/// The `content` of anything else is the value itself.
pub trait AnyExtracted {
    /// What is fingerprinted.
    type Content;

    /// The value to fingerprint.
    fn content(self) -> Self::Content;

    /// `None`, as only `Option<IdempotencyKey>` hides a rejection.
    #[cfg(feature = "actix")]
    fn rejection(&self, _: &actix_web::HttpRequest) -> Option<actix_web::HttpResponse> {
        None
    }
}

impl<'a, T: ?Sized> AnyExtracted for Extracted<'a, T> {
    type Content = &'a T;

    fn content(self) -> &'a T {
        self.0
    }
}

macro_rules! see_through {
    ($($feature:literal => $($wrapper:ty),*;)*) => {$($(
        #[cfg(feature = $feature)]
        impl<'a, T> Extracted<'a, $wrapper> {
            /// The extracted value.
            pub fn content(self) -> &'a T {
                self.0
            }
        }

        #[cfg(feature = $feature)]
        impl<'a, T> Extracted<'a, Option<$wrapper>> {
            /// The extracted value.
            pub fn content(self) -> Option<&'a T> {
                self.0.as_deref()
            }
        }
    )*)*};
}

see_through! {
    "axum" => axum::Json<T>, axum::Form<T>, axum::extract::Path<T>, axum::extract::Query<T>, axum::Extension<T>;
    "actix" => actix_web::web::Json<T>, actix_web::web::Form<T>, actix_web::web::Path<T>, actix_web::web::Query<T>;
}

#[cfg(feature = "actix")]
impl<'a, T: Clone> Extracted<'a, actix_web::web::ReqData<T>> {
    /// What middleware attached to the request.
    pub fn content(self) -> &'a T {
        self.0
    }
}

impl<'a> Extracted<'a, bytes::Bytes> {
    /// The body, compared as JSON if it parses as JSON.
    pub fn content(self) -> RawBody<'a> {
        RawBody::new(self.0)
    }
}

#[cfg(feature = "actix")]
impl Extracted<'_, Option<super::key::IdempotencyKey>> {
    /// The 400 that actix's `Option` swallowed.
    pub fn rejection(&self, request: &actix_web::HttpRequest) -> Option<actix_web::HttpResponse> {
        super::actix::optional_key(request).err().map(Into::into)
    }
}

/// What a handler's body returned, which may be a `Result`.
#[derive(Debug)]
pub struct Returned<T>(pub T);

impl<T, E> Returned<Result<T, E>> {
    /// The result itself.
    pub fn into_result(self) -> Result<T, E> {
        self.0
    }
}

/// Anything else is a success.
pub trait AnyReturned {
    /// The returned type.
    type Value;

    /// Wraps it in `Ok`.
    fn into_result(self) -> Result<Self::Value, Infallible>;
}

impl<T> AnyReturned for Returned<T> {
    type Value = T;

    fn into_result(self) -> Result<T, Infallible> {
        Ok(self.0)
    }
}

/// `Send`, with advice that fits the argument of a plain handler.
#[diagnostic::on_unimplemented(
    message = "a plain `fn` runs on the blocking pool, and `{Self}` cannot go there",
    label = "this argument is not `Send`",
    note = "read what the body needs in `before(name = ..)`, or take an extractor that owns it, such as `Uri` or `Bytes`",
    note = "otherwise make the handler an `async fn`"
)]
pub trait ChangesThreads {}

#[diagnostic::do_not_recommend]
impl<T: Send> ChangesThreads for T {}

/// Does nothing at run time. It only checks the bound.
pub fn changes_threads<T: ChangesThreads>(_: &T) {}
