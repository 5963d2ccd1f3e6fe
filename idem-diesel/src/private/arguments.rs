//! What the expansion does with each argument that is fingerprinted.

use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use idem_core::Identity;
use idem_core::identity::add_argument;
use idem_core::unwritten::{Read, read};
use serde::{Deserialize, Serialize};

/// `Serialize`, with advice that fits an argument.
#[diagnostic::on_unimplemented(
    message = "this argument cannot be fingerprinted, as `{Self}` is not `Serialize`",
    label = "a retry must repeat this argument, so it needs `Serialize`",
    note = "a web handler can compare the HTTP request in place of its arguments: write `key = header(\"Idempotency-Key\")`, or `compare = http`",
    note = "if it is state or a trace id and no part of the request, name it in `skip(..)`; calls that differ only in it then replay",
    note = "if it is idem's `&Call`, name it in `call = ..`"
)]
pub trait Argument {
    /// Adds the argument to the fingerprint. With `IS_STORED` it is also kept for the completer.
    fn add_to<const IS_STORED: bool>(&self, identity: Identity, read: Option<(&str, Read)>) -> Identity;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + ?Sized> Argument for T {
    fn add_to<const IS_STORED: bool>(&self, identity: Identity, read: Option<(&str, Read)>) -> Identity {
        add_argument::<IS_STORED, T>(identity, self, read)
    }
}

/// Adds an argument to the fingerprint.
pub fn argument<T: Argument + ?Sized>(
    identity: Identity,
    value: &T,
    name: &str,
    read: Option<Read>,
) -> Identity {
    value.add_to::<false>(identity, Some(name).zip(read))
}

/// Adds an argument of a function with steps.
pub fn stored_argument<T: Argument + ?Sized>(
    identity: Identity,
    value: &T,
    name: &str,
    read: Option<Read>,
) -> Identity {
    value.add_to::<true>(identity, Some(name).zip(read))
}

/// An argument for the fingerprint of earlier releases, which included the arguments that only `before` uses.
#[derive(Debug)]
pub struct FormerArgument<'a, T: ?Sized>(pub &'a T);

impl<T: Serialize + ?Sized> FormerArgument<'_, T> {
    /// Adds it.
    pub fn add_to_former(self, former: Option<Identity>) -> Option<Identity> {
        Some(former?.argument(self.0))
    }
}

/// The fallback for an argument without `Serialize`, which earlier releases did not compile.
pub trait NoFormerArgument: Sized {
    /// `None`, as no record can have such a fingerprint.
    fn add_to_former(self, _: Option<Identity>) -> Option<Identity> {
        None
    }
}

impl<T: ?Sized> NoFormerArgument for FormerArgument<'_, T> {}

/// Gives the `Deserialize` of an argument's type, if it has one. The compiler picks the first that fits of `ReadsItself`,
/// `ReadsOwned` and `ReadsNothing`.
#[doc(hidden)]
#[macro_export]
macro_rules! __read_of {
    ($value:expr) => {{
        #[allow(unused_imports)]
        use $crate::__private::{ReadsItself as _, ReadsNothing as _, ReadsOwned as _};
        (&&&$crate::__private::TypeOf::value($value)).__idem_read()
    }};
}

/// An argument's type.
#[derive(Debug)]
pub struct TypeOf<T: ?Sized>(PhantomData<T>);

impl<T: ?Sized> TypeOf<T> {
    /// The type of this value.
    pub fn value(_: &T) -> Self {
        Self(PhantomData)
    }
}

/// A type that has `Deserialize`.
pub trait ReadsItself<'de> {
    /// The type's own `Read`.
    fn __idem_read(&self) -> Option<Read>;
}

impl<'de, T: Deserialize<'de>> ReadsItself<'de> for &&TypeOf<T> {
    fn __idem_read(&self) -> Option<Read> {
        Some(read::<T>)
    }
}

/// A type that borrows or shares one that has `Deserialize`.
pub trait ReadsOwned<'de> {
    /// The owned type's `Read`.
    fn __idem_read(&self) -> Option<Read>;
}

macro_rules! reads_owned {
    ($($borrowed:ty => $owned:ty,)*) => {$(
        impl<'de, T: Deserialize<'de>> ReadsOwned<'de> for &TypeOf<$borrowed> {
            fn __idem_read(&self) -> Option<Read> {
                Some(read::<$owned>)
            }
        }
    )*};
}

reads_owned! {
    &T => T,
    &mut T => T,
    &[T] => Vec<T>,
    Option<&T> => Option<T>,
    Vec<&T> => Vec<T>,
    Arc<T> => T,
    Rc<T> => T,
}

/// Any other type.
pub trait ReadsNothing {
    /// There is none.
    fn __idem_read(&self) -> Option<Read> {
        None
    }
}

impl<T: ?Sized> ReadsNothing for TypeOf<T> {}
