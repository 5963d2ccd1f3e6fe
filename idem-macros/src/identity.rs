//! The statements that build a call's `Identity`.
//!
//! ```text
//! let identity = Identity::new(&(&user_id, &project_id));
//! let identity = identity.scope(&tenant);
//! let identity = argument(identity, &cents, "cents", read_of!(&cents));
//! ```

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, Ident};

use crate::plan::{Key, Plan};
use crate::syntax::{local, locate, ungroup};

pub fn build(plan: &Plan) -> TokenStream {
    let krate = plan.krate();
    let identity = local("identity");
    let options = plan.options;
    let key = match plan.key {
        Key::Value(key) => borrow(plan, key),
        Key::Header(_) if plan.is_handler_with_steps() => {
            let sent = local("sent");
            quote!(&#sent.key)
        }
        Key::Header(_) => {
            let key = local("key");
            quote!(&#key)
        }
    };
    let scope = options.scope.iter().map(|scope| borrow(plan, scope));
    let issuer = options.signed_by.iter();
    let request = options.request.iter().map(|request| borrow(plan, request));
    let arguments = if plan.is_handler_with_steps() {
        let sent = local("sent");
        let arguments = arguments(plan);
        Some(
            quote!(let #identity = #identity.stored_argument(&#sent); #arguments let #identity = #sent.compare(#identity);),
        )
    } else if plan.compares_http {
        let whole = local("whole_request");
        Some(quote!(let #identity = #identity.http_request(&{ #whole });))
    } else {
        options.request.is_none().then(|| arguments(plan))
    };
    let former = (!plan.only_for_before.is_empty()).then(|| local("former")).into_iter();
    quote! {
        let #identity = #krate::Identity::new(#key)
            #(.scope(#scope))* #(.signed_by(&#issuer))* #(.request(#request))*;
        #arguments
        #(let #identity = #krate::__private::also_accept(#identity, #former);)*
    }
}

/// The statements that build the fingerprint of earlier releases, which included arguments that only `before` uses.
pub fn former(plan: &Plan) -> TokenStream {
    if plan.only_for_before.is_empty() {
        return TokenStream::new();
    }
    let krate = plan.krate();
    let former = local("former");
    let statements = plan.unskipped().map(|input| {
        let cfgs = &input.cfgs;
        let value = view(plan, &input.ident);
        quote!(#(#cfgs)* let #former = #krate::__private::FormerArgument(#value).add_to_former(#former);)
    });
    quote! {
        let #former = {
            #[allow(unused_imports)]
            use #krate::__private::NoFormerArgument as _;
            let #former = ::core::option::Option::Some(#krate::Identity::new(&()));
            #(#statements)*
            #former
        };
    }
}

fn arguments(plan: &Plan) -> TokenStream {
    let identity = local("identity");
    let statements = plan.fingerprinted().map(|input| {
        let cfgs = &input.cfgs;
        let span = input.ident.span();
        let krate = locate(&plan.krate(), span);
        let value = view(plan, &input.ident);
        let function = Ident::new(if plan.steps.is_some() { "stored_argument" } else { "argument" }, span);
        let name = input.ident.to_string();
        let read = quote!(#krate::__read_of!(#value));
        let add = quote_spanned!(span=> #krate::__private::#function(#identity, #value, #name, #read));
        quote!(#(#cfgs)* let #identity = #add;)
    });
    statements.collect()
}

/// A reference to the expression's value, which moves none of a tuple's parts.
fn borrow(plan: &Plan, expr: &Expr) -> TokenStream {
    match ungroup(expr) {
        Expr::Tuple(tuple) => {
            let parts = tuple.elems.iter().map(|part| borrow(plan, part));
            quote_spanned!(expr.span()=> &(#(#parts,)*))
        }
        part @ (Expr::Path(_) | Expr::Field(_) | Expr::MethodCall(_) | Expr::Call(_)) => view(plan, part),
        part => {
            let parenthesized = quote!((#part));
            view(plan, &parenthesized)
        }
    }
}

/// A reference to the value. On the web it sees through extractors such as `Json`.
fn view(plan: &Plan, value: &impl ToTokens) -> TokenStream {
    let span = value.span();
    if plan.framework.is_none() {
        return quote_spanned!(span=> &#value);
    }
    let krate = locate(&plan.krate(), span);
    quote_spanned!(span=> &#krate::__private::Extracted(&#value).content())
}
