//! The steps of `before`, which run ahead of the claim, on replays too.
//!
//! ```text
//! let (user,) = match lend(&pool, |conn| { let user = authenticate(conn)?; Ok((user,)) }) {
//!     Ok(Ok(values)) => values,
//!     Ok(Err(error)) => return Err(error),
//!     Err(no_connection) => return Err(no_connection.into()),
//! };
//! ```
//! A pool has its connection back before the call asks for one.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::parse_quote;
use syn::spanned::Spanned;

use crate::call;
use crate::plan::Plan;
use crate::syntax::{local, locate, mentions, without_impl_trait};

/// `refuse` turns an error into what the function returns.
pub fn steps(plan: &Plan, refuse: impl Fn(&TokenStream) -> TokenStream) -> TokenStream {
    let (names, steps): (Vec<_>, Vec<_>) =
        plan.options.before.iter().map(|(name, step)| (name, step)).unzip();
    if names.is_empty() {
        return TokenStream::new();
    }
    let (private, error_type) = (plan.private(), error_type(plan, &quote!(#(#steps)*)));
    let (values, error, lease) = (local("values"), local("error"), local("lease"));
    let (ok, err, refusal) =
        (quote!(::core::result::Result::Ok), quote!(::core::result::Result::Err), refuse(&quote!(#error)));

    let block = quote!({ #(let #names = #steps;)* #ok::<_, #error_type>((#(#names,)*)) });
    let run = if mentions(&block, "await") {
        quote!(async #block.await)
    } else {
        quote!(#private::call(|| #block))
    };
    let conn = plan.conn.as_ref().filter(|conn| plan.before_names(&conn.ident));
    let result = match plan.options.pool.as_ref().zip(conn.map(call::parameter)) {
        None => run,
        Some((pool, conn)) if plan.function.is_async() => quote! {
            match #private::check_out(&#pool).await {
                #ok(mut #lease) => { let #conn = &mut *#lease; #run }
                #err(#error) => return #refusal,
            }
        },
        Some((pool, conn)) => quote! {
            match #private::lend(&#pool, |#conn| #block) {
                #ok(#values) => #values,
                #err(#error) => return #refusal,
            }
        },
    };
    quote! {
        let #values = #result;
        #[allow(clippy::question_mark, clippy::manual_let_else)]
        let (#(#names,)*) = match #values {
            #ok(#values) => #values,
            #err(#error) => return #refusal,
        };
    }
}

/// The function's error type. A handler need not return a `Result` unless a step can fail.
fn error_type(plan: &Plan, steps: &TokenStream) -> TokenStream {
    let can_fail = steps.to_string().contains('?') || mentions(steps, "return");
    let Some(output) = plan.function.output().filter(|_| can_fail || plan.framework.is_none()) else {
        return quote!(::core::convert::Infallible);
    };
    let (krate, result) =
        (locate(&plan.krate(), output.span()), without_impl_trait(output, parse_quote!(())));
    quote_spanned!(output.span()=> <#result as #krate::Fallible>::Error)
}
