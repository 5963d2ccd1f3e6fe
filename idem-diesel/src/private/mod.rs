//! What the attribute's expansion calls. None of it is public API.

mod arguments;
#[cfg(all(feature = "steps", feature = "http"))]
mod handler_steps;
mod lints;
mod pools;
#[cfg(feature = "steps")]
mod requests;
#[cfg(feature = "steps")]
mod resume;

#[cfg(feature = "actix")]
pub use actix_web::{HttpRequest as ActixRequest, HttpResponse as ActixResponse};
#[cfg(feature = "axum")]
pub use axum::response::Response as AxumResponse;
use idem_core::Storable;
pub use idem_core::identity::also_accept;
pub use inventory;

pub use self::arguments::{
    Argument, FormerArgument, NoFormerArgument, ReadsItself, ReadsNothing, ReadsOwned, TypeOf, argument,
    stored_argument,
};
#[cfg(all(feature = "steps", feature = "http"))]
pub use self::handler_steps::{HandlerSteps, Sent};
pub use self::lints::{conn_is_never_used, spawns_before_commit};
#[cfg(feature = "tokio")]
pub use self::pools::check_out;
pub use self::pools::{AnyPool, BlockingPool, HoldsJoined, NamedPool, lend, lending};
#[cfg(feature = "steps")]
pub use self::requests::{AnyStepRequest, StepRequest};
#[cfg(all(feature = "steps", feature = "actix"))]
pub use self::resume::block_locally;
#[cfg(feature = "steps")]
pub use self::resume::{ClonedState, OtherState, Restored, StateOf, decode, found};
pub use crate::context::{future_in_current_call, within};
#[cfg(feature = "__faults")]
pub use crate::driver::faulty::{Fault, Faulty};
#[cfg(feature = "__faults")]
pub use crate::driver::pool_id::PoolId;
use crate::operation::builder::Operation;
use crate::operation::fallible::{Fallible, FromIdemError};
use crate::protocol::name::Name;
pub use crate::protocol::name::{Declaration, Declared, Registered, StepsDeclaration};
pub use crate::states::{Needs, Resumed};
#[cfg(feature = "actix")]
pub use crate::web::actix::incoming::{Head as ActixHead, Incoming as ActixIncoming};
#[cfg(feature = "axum")]
pub use crate::web::axum::incoming::WithIncoming;
#[cfg(feature = "http")]
pub use crate::web::probe::{AnyExtracted, AnyReturned, Extracted, Returned, changes_threads};

/// Registers the function, and gives its operation's name.
#[doc(hidden)]
#[macro_export]
macro_rules! __declare {
    ($($field:ident: $value:expr),*) => {{
        static DECLARED: $crate::__private::Declared = $crate::__private::Declared::new($crate::__private::Declaration {
            module: ::core::module_path!(),
            location: ::core::concat!(::core::file!(), ":", ::core::line!()),
            $($field: $value),*
        });
        $crate::__private::inventory::submit!($crate::__private::Registered(&DECLARED));
        DECLARED.name()
    }};
}

/// `Operation::new`, as a free function. Only this way does the compiler blame a missing bound on the return type.
pub fn replayed<'a, R: Fallible<Value: Storable, Error: FromIdemError>>(
    name: impl Into<Name>,
) -> Operation<'a, R> {
    Operation::new(name)
}

/// `Operation::rejecting`, likewise.
pub fn rejected<'a, R: Fallible<Error: FromIdemError>>(name: impl Into<Name>) -> Operation<'a, R> {
    Operation::rejecting(name)
}

/// Gives `&T` from a `T` and from a `&T` alike.
pub trait Borrowed {
    /// Itself.
    fn __idem_borrowed(&self) -> &Self {
        self
    }
}

impl<T> Borrowed for T {}

/// Calls a body or the expressions of `before`, whose `return` and `?` must not leave the function.
pub fn call<T>(body: impl FnOnce() -> T) -> T {
    body()
}
