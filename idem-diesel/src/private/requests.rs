//! The request of a `call` step, which is stored and so must own its data.

/// Picks behaviour by the request's type: the inherent method wins over that of `AnyStepRequest`.
#[derive(Debug)]
pub struct StepRequest<T>(pub T);

impl<T: ToOwned + ?Sized> StepRequest<&T> {
    /// An owned copy, such as a `String` for a `&str`, which would otherwise cause a lifetime error.
    pub fn into_owned(self) -> T::Owned {
        self.0.to_owned()
    }
}

/// Any other request.
pub trait AnyStepRequest<T> {
    /// The request itself.
    fn into_owned(self) -> T;
}

impl<T> AnyStepRequest<T> for StepRequest<T> {
    fn into_owned(self) -> T {
        self.0
    }
}
