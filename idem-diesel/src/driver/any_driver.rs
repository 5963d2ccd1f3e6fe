//! The driver of a connection that idem has borrowed.

use std::ops::{Deref, DerefMut};

#[cfg(feature = "tokio")]
use super::interact::InteractDriver;
use super::interface::Driver;

pub(crate) enum AnyDriver<'a> {
    Direct(&'a mut dyn Driver),
    #[cfg(feature = "tokio")]
    Interact(InteractDriver<'a>),
}

impl<'a> Deref for AnyDriver<'a> {
    type Target = dyn Driver + 'a;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Direct(driver) => *driver,
            #[cfg(feature = "tokio")]
            Self::Interact(driver) => driver,
        }
    }
}

impl DerefMut for AnyDriver<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::Direct(driver) => *driver,
            #[cfg(feature = "tokio")]
            Self::Interact(driver) => driver,
        }
    }
}
