//! What the expansion calls to give a function with steps its arguments back.

use std::marker::PhantomData;

use idem_core::value::decode_arguments;
use serde::de::{Deserialize, DeserializeOwned, Deserializer};

use crate::states::Needs;

/// The stored arguments, if there are any and they decode.
pub fn decode<T: DeserializeOwned>(json: Option<&[u8]>) -> Option<T> {
    decode_arguments(json?)
}

/// A type that the completer can make from a run's JSON. `How` keeps the impls apart: it is `()` for a plain value.
#[diagnostic::on_unimplemented(
    message = "the completer could not give this argument back, as `{Self}` is not `Deserialize`",
    label = "a run stores this argument, so it needs `Serialize` and `Deserialize`",
    note = "if it is state and no part of the request, name it in `skip(..)`, and give `Workers::state` one"
)]
pub trait StoredArgument<How>: Sized {
    /// Reads it.
    fn read<'de, D: Deserializer<'de>>(json: D) -> Result<Self, D::Error>;
}

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned> StoredArgument<()> for T {
    fn read<'de, D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        T::deserialize(json)
    }
}

/// One of the stored arguments.
#[derive(Debug)]
pub struct Restored<T, How>(pub T, pub PhantomData<How>);

impl<'de, T: StoredArgument<How>, How> Deserialize<'de> for Restored<T, How> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        T::read(json).map(|argument| Self(argument, PhantomData))
    }
}

/// Picks how to find a state by the argument's type. An inherent `find` wins over a trait's.
#[derive(Debug)]
pub struct StateOf<T: ?Sized>(pub PhantomData<T>);

/// Gives a state. It is `Send` whatever `T` is, so that the expansion also compiles for a state that cannot be found.
pub type Found<T> = Box<dyn FnOnce() -> T + Send>;

/// Wraps a state that has been found.
pub fn found<T: Send + 'static>(state: T) -> Found<T> {
    Box::new(|| state)
}

/// A state that can be copied for each run.
pub trait ClonedState<T> {
    /// Finds it.
    fn find(self, needs: &mut Needs<'_>, argument: &str) -> Result<Found<T>, String>;
}

impl<T: Clone + Send + Sync + 'static> ClonedState<T> for StateOf<T> {
    fn find(self, needs: &mut Needs<'_>, argument: &str) -> Result<Found<T>, String> {
        needs.cloned(argument).map(found)
    }
}

/// A state that is not `Clone`, `Send` and `Sync`.
pub trait OtherState<T> {
    /// Says that it cannot be found.
    fn find(self, _: &mut Needs<'_>, argument: &str) -> Result<Found<T>, String>;
}

impl<T> OtherState<T> for &StateOf<T> {
    fn find(self, _: &mut Needs<'_>, argument: &str) -> Result<Found<T>, String> {
        Err(format!("`{argument}` is not `Clone`, `Send` and `Sync`; use `Completer::resume`"))
    }
}

/// An extractor is stored as its content, and a wrapper around a state is made from that state.
macro_rules! extractors {
    (stored: $($feature:literal $stored:ty = $wrap:expr;)* states: $($of:literal $state:ty: $($bound:path)? = $find:expr;)*) => {
        $(
            #[cfg(feature = $feature)]
            #[diagnostic::do_not_recommend]
            impl<T: DeserializeOwned> StoredArgument<[T; 1]> for $stored {
                fn read<'de, D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
                    T::deserialize(json).map($wrap)
                }
            }

            #[cfg(feature = $feature)]
            #[diagnostic::do_not_recommend]
            impl<T: DeserializeOwned> StoredArgument<[T; 1]> for Option<$stored> {
                fn read<'de, D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
                    Ok(Option::<T>::deserialize(json)?.map($wrap))
                }
            }
        )*
        $(
            #[cfg(feature = $of)]
            impl<T: Send + Sync + 'static $(+ $bound)?> StateOf<$state> {
                /// Finds the state, and wraps it.
                pub fn find(self, needs: &mut Needs<'_>, argument: &str) -> Result<Found<$state>, String> {
                    needs.cloned::<std::sync::Arc<T>>(argument).map($find).map(found)
                }
            }
        )*
    };
}

extractors! {
    stored:
    "axum" axum::Json<T> = axum::Json;
    "axum" axum::Form<T> = axum::Form;
    "axum" axum::extract::Path<T> = axum::extract::Path;
    "axum" axum::extract::Query<T> = axum::extract::Query;
    "axum" axum::Extension<T> = axum::Extension;
    "actix" actix_web::web::Json<T> = actix_web::web::Json;
    "actix" actix_web::web::Form<T> = actix_web::web::Form;
    "actix" actix_web::web::Path<T> = actix_web::web::Path::from;
    "actix" actix_web::web::Query<T> = actix_web::web::Query;
    states:
    "axum" axum::extract::State<T>: Clone = |state| axum::extract::State(T::clone(&state));
    "axum" axum::Extension<T>: Clone = |state| axum::Extension(T::clone(&state));
    "actix" actix_web::web::Data<T>: = actix_web::web::Data::from;
}

/// `ReqData` has no constructor, so this extracts it from a dummy request.
#[cfg(feature = "actix")]
#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned + Clone + 'static> StoredArgument<[T; 1]> for actix_web::web::ReqData<T> {
    fn read<'de, D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        use actix_web::{FromRequest, HttpMessage};
        let request = actix_web::test::TestRequest::default().to_http_request();
        request.extensions_mut().insert(T::deserialize(json)?);
        Self::extract(&request).into_inner().map_err(serde::de::Error::custom)
    }
}

/// Runs a future that is not `Send`, such as an actix-web handler's, on the current thread.
#[cfg(feature = "actix")]
pub fn block_locally(call: impl Future) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.block_on(tokio::task::LocalSet::new().run_until(call));
    }
}
