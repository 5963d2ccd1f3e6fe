//! The expansion for a web handler.
//!
//! ```text
//! async fn create(Json(new): Json<New>, key: IdempotencyKey) -> Response {
//!     axum::detach(async move {
//!         let identity = ..;
//!         axum::operation("shop::create")
//!             .run_pooled_async(&pool, identity, async |conn, _| Answer::of(async { body }.await).await)
//!             .await
//!     })
//!     .await
//! }
//! ```
//! A plain `fn` goes through `blocking` in place of `detach`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::parse_quote;
use syn::spanned::Spanned;

use crate::call;
use crate::plan::{Framework, Plan};
use crate::syntax::{inferred, local, promised_traits};

pub fn handler(plan: &Plan, framework: Framework) -> TokenStream {
    let Plan { function, options, .. } = plan;
    let (krate, name) = (plan.krate(), call::name(plan));
    let (request, returned, answer) = (local("request"), local("returned"), local("answer"));
    let mut sig = call::signature(plan);
    sig.asyncness.get_or_insert_default();

    // actix needs the request to turn a value into a response.
    let (module, context, context_parameter) = match framework {
        Framework::Axum => {
            sig.output = parse_quote!(-> #krate::__private::AxumResponse);
            (quote!(#krate::axum), None, None)
        }
        Framework::Actix => {
            sig.output = parse_quote!(-> #krate::__private::ActixResponse);
            // The parentheses hide this argument from `#[instrument]`, which would log its headers.
            sig.inputs.push(parse_quote!((#request): #krate::__private::ActixRequest));
            (quote!(#krate::actix), Some(quote!(&#request,)), Some(quote!(#request)))
        }
    };

    let output = function.output().map_or_else(|| parse_quote!(()), inferred);
    let block = function.block(function.body.clone());
    let result = quote_spanned!(output.span()=> #krate::__private::Returned(#returned).into_result());
    let store = local("store");
    let (read, read_blocking, store) = match options.store {
        Some(_) => (quote!(within), quote!(within_blocking), Some(quote!(&#store,))),
        None => (quote!(of), quote!(of_blocking), None),
    };
    let body = if function.is_async() {
        quote!({
            let #returned = #krate::__private::future::<#output, _>(async #block).await;
            let #answer = #module::Answer::#read(#store #context #result);
            #answer.await
        })
    } else {
        quote!({
            let #returned = #krate::__private::call(|| -> #output #block);
            #module::Answer::#read_blocking(#store #context #result)
        })
    };

    let constructor = if options.rejects_duplicates { quote!(rejecting) } else { quote!(operation) };
    let on_error =
        options.on_error.iter().map(|choose| quote_spanned!(choose.span()=> .on_error_status(#choose)));
    let run = call::run(plan, &quote!(#module::#constructor(#name) #(#on_error)*), &body);

    // Naming each argument moves it into the task, where a guard lives until the commit.
    let held = plan.inputs.iter().map(|input| {
        let (cfgs, ident) = (&input.cfgs, &input.ident);
        quote!(#(#cfgs)* let _ = &#ident;)
    });
    let respond = match (function.is_async(), &options.pool) {
        (false, _) => quote!(#module::blocking(#context move |#context_parameter| { #(#held)* #run }).await),
        (true, Some(_)) => quote!(#module::detach(async move { #(#held)* #run }).await),
        (true, None) => quote!(::core::convert::Into::into({ #run })),
    };
    let optional_keys = plan.inputs.iter().filter(|_| framework == Framework::Actix).map(|input| {
        let (cfgs, ident) = (&input.cfgs, &input.ident);
        quote! {
            #(#cfgs)*
            if let ::core::option::Option::Some(#answer) = #krate::__private::Extracted(&#ident).rejection(&#request) {
                return #answer;
            }
        }
    });
    // The outward signature no longer names these, and their imports must not start to warn.
    let promised = function.output().map(promised_traits).unwrap_or_default();
    function.rebuild(
        &sig,
        &quote! {
            #[allow(unused_imports)]
            use #krate::__private::{AnyExtracted as _, AnyReturned as _};
            #(#[allow(unused_imports)] use #promised as _;)*
            #(#optional_keys)*
            #respond
        },
    )
}
