//! A function and its options, checked against each other.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Expr, Ident};

use crate::function::{Binding, Function};
use crate::options::Options;
use crate::syntax::{names, root, same};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framework {
    Axum,
    Actix,
}

#[derive(Clone, Copy)]
pub enum Key<'a> {
    Value(&'a Expr),
    /// The header's name.
    Header(&'a Expr),
}

pub struct Plan<'a> {
    pub options: &'a Options,
    pub function: &'a Function,
    pub framework: Option<Framework>,
    pub key: Key<'a>,
    /// Whether the fingerprint is that of the HTTP request, in place of the arguments.
    pub compares_http: bool,
    /// `None` if the body gets its connection from a `Joined` pool.
    pub conn: Option<Binding>,
    pub call: Option<Binding>,
    pub steps: Option<Binding>,
    /// Every other variable that the arguments bind.
    pub inputs: Vec<Binding>,
    /// The inputs that only `before` uses, to compute the scope. They are left out of the fingerprint.
    pub only_for_before: Vec<Ident>,
}

impl Plan<'_> {
    /// The path of `idem_diesel`.
    pub fn krate(&self) -> TokenStream {
        self.options.krate.as_ref().map_or_else(|| quote!(::idem_diesel), ToTokens::to_token_stream)
    }

    pub fn private(&self) -> TokenStream {
        let krate = self.krate();
        quote!(#krate::__private)
    }

    /// Whether the handler needs the request as the client sent it.
    pub fn reads_request(&self) -> bool {
        self.compares_http || matches!(self.key, Key::Header(_))
    }

    pub fn is_handler_with_steps(&self) -> bool {
        self.framework.is_some() && self.steps.is_some()
    }

    /// Whether this is a sync handler that runs as a future on the blocking pool, so that it holds no thread while it waits.
    pub fn yields(&self) -> bool {
        self.framework.is_some() && !self.function.is_async() && self.steps.is_none()
    }

    /// The `conn` argument, if the body never names it.
    pub fn unused_conn(&self) -> Option<&Binding> {
        self.conn.as_ref().filter(|conn| !names(&self.function.body, &conn.ident))
    }

    /// Whether the body names the argument that `pool` starts with.
    pub fn body_may_move_pool(&self) -> bool {
        self.options.pool.as_ref().and_then(root).is_some_and(|owner| names(&self.function.body, owner))
    }

    pub fn is_conn(&self, name: &Ident) -> bool {
        self.conn.as_ref().is_some_and(|conn| conn.ident == *name)
    }

    /// Whether only `before` needs this argument. If so, `before` may have moved it, and it need not be `Send`.
    pub fn is_for_before(&self, name: &Ident) -> bool {
        self.options.before.iter().any(|(_, value)| names(value, name)) && !names(&self.function.body, name)
    }

    /// The arguments that a retry must repeat, unless the request is compared in their place.
    pub fn fingerprinted(&self) -> impl Iterator<Item = &Binding> {
        self.unskipped().filter(|input| !self.only_for_before.contains(&input.ident))
    }

    /// The arguments that no option leaves out.
    pub fn unskipped(&self) -> impl Iterator<Item = &Binding> {
        let Options { skip, pool, store, signed_by, .. } = self.options;
        let skipped =
            move || skip.iter().chain([pool, store, signed_by].into_iter().flatten().filter_map(root));
        self.inputs.iter().filter(move |input| !skipped().any(|name| same(name, &input.ident)))
    }

    /// The arguments that leave the outward signature.
    pub fn supplied(&self) -> Vec<&Ident> {
        let conn = self.options.pool.as_ref().and(self.conn.as_ref());
        conn.into_iter().chain(&self.call).chain(&self.steps).map(|binding| &binding.ident).collect()
    }
}
