//! How a handler gets the request as its client sent it, beside its own extractors.
//!
//! ```text
//! async fn create(user: User, Json(new): Json<New>)
//! ```
//! becomes, on axum and on actix-web,
//! ```text
//! async fn create(user: User, WithIncoming(Json(new), incoming): WithIncoming<Json<New>>)
//! async fn create(incoming: Incoming, user: User, Json(new): Json<New>)
//! ```

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{FnArg, Ident, Signature, Type, parse_quote};

use crate::plan::{Framework, Key, Plan};
use crate::syntax::{each_binding, local, mentions, names, ungroup_type};

pub fn add_extractor(plan: &Plan, framework: Framework, sig: &mut Signature) {
    let private = plan.private();
    let incoming = local("incoming");
    // The parentheses hide the variable from `#[instrument]`.
    if framework == Framework::Actix {
        let first = usize::from(sig.receiver().is_some());
        return sig.inputs.insert(first, parse_quote!((#incoming): #private::ActixIncoming));
    }
    let wrapper = quote!(#private::WithIncoming);
    match sig.inputs.last_mut() {
        Some(FnArg::Typed(last)) if !is_state(&last.ty) => {
            let pattern = &last.pat;
            let ty = &last.ty;
            (*last.pat, *last.ty) =
                (parse_quote!(#wrapper(#pattern, (#incoming))), parse_quote!(#wrapper<#ty>));
        }
        _ => sig.inputs.push(parse_quote!(#wrapper((), (#incoming)): #wrapper<()>)),
    }
}

/// Makes the variables of the last extractor `mut`, and returns them, for closures to borrow mutably.
///
/// axum's `Request` is not `Sync`, so a closure that held a shared reference to it would not be `Send`.
pub fn unshare_last(plan: &Plan, sig: &mut Signature) -> Vec<Ident> {
    let mut variables = Vec::new();
    if let Some(FnArg::Typed(last)) = sig.inputs.last_mut().filter(|last| !mentions(last, "cfg")) {
        last.attrs.push(parse_quote!(#[allow(unused_mut)]));
        each_binding(&mut last.pat, |binding| {
            if binding.by_ref.is_none()
                && !plan.is_conn(&binding.ident)
                && !names(&plan.options.pool, &binding.ident)
            {
                binding.mutability.get_or_insert_default();
                variables.push(binding.ident.clone());
            }
        });
    }
    variables
}

/// `#[debug_handler]` finds the state by the type name `State`, and would miss it inside a wrapper.
fn is_state(ty: &Type) -> bool {
    matches!(ungroup_type(ty), Type::Path(ty) if ty.path.segments.last().is_some_and(|last| last.ident == "State"))
}

/// The statements that read the key and the whole request, or return the response that refuses them.
pub fn read(plan: &Plan) -> TokenStream {
    let incoming = local("incoming");
    let refusal = local("refusal");
    let or_return = |variable: Ident, result: TokenStream| {
        quote! {
            let #variable = match #result {
                ::core::result::Result::Ok(#variable) => #variable,
                ::core::result::Result::Err(#refusal) => return #refusal,
            };
        }
    };
    let key = if let Key::Header(name) = plan.key {
        let is_required = !plan.options.runs_without_key;
        Some(or_return(local("key"), quote_spanned!(name.span()=> #incoming.key(#name, #is_required))))
    } else {
        None
    };
    let whole = if plan.compares_http {
        or_return(local("whole_request"), quote!(#incoming.read().await))
    } else {
        quote!(::core::mem::drop(#incoming);)
    };
    quote!(#key #whole)
}

/// The statement that gathers what `read` has read, for a run of steps to store.
pub fn sent(plan: &Plan, module: &TokenStream) -> TokenStream {
    let private = plan.private();
    let [sent, key, whole, error] = ["sent", "key", "whole_request", "error"].map(local);
    let none = quote!(::core::option::Option::None);
    let key = if matches!(plan.key, Key::Header(_)) { quote!(#key) } else { none.clone() };
    let whole = if plan.compares_http { quote!(::core::option::Option::Some(#whole)) } else { none };
    quote! {
        let #sent = match #private::Sent::new(#key, #whole) {
            ::core::result::Result::Ok(#sent) => #sent,
            ::core::result::Result::Err(#error) => return #module::__refuse(#error),
        };
    }
}
