//! A function and its options, checked against each other.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Expr, Ident};

use crate::function::{Binding, Function};
use crate::options::Options;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framework {
    Axum,
    Actix,
}

pub struct Plan<'a> {
    pub options: &'a Options,
    pub function: &'a Function,
    pub framework: Option<Framework>,
    pub key: &'a Expr,
    pub conn: Binding,
    pub call: Option<Binding>,
    /// Every other variable that the arguments bind.
    pub inputs: Vec<Binding>,
}

impl Plan<'_> {
    /// The path of `idem_diesel`.
    pub fn krate(&self) -> TokenStream {
        self.options.krate.as_ref().map_or_else(|| quote!(::idem_diesel), ToTokens::to_token_stream)
    }

    /// The arguments that leave the outward signature.
    pub fn supplied(&self) -> Vec<&Ident> {
        let conn = self.options.pool.as_ref().map(|_| &self.conn);
        conn.into_iter().chain(&self.call).map(|binding| &binding.ident).collect()
    }
}
