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
//! A plain `fn` is polled on the blocking pool in place of `detach`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Ident, Signature, parse_quote};

use crate::plan::{Framework, Plan};
use crate::resume::{self, Inner};
use crate::syntax::{inferred, local, locate, names, promised_traits};
use crate::{before, body, call, declaration, identity, incoming};

pub fn handler(plan: &Plan, framework: Framework) -> TokenStream {
    let Plan { function, options, .. } = plan;
    let krate = plan.krate();
    let name = declaration::name(plan);
    let module = module(plan, framework);
    let mut sig = call::signature(plan);
    let unshared = if framework == Framework::Axum && plan.steps.is_none() {
        incoming::unshare_last(plan, &mut sig)
    } else {
        Vec::new()
    };
    let read = plan.reads_request().then(|| {
        incoming::add_extractor(plan, framework, &mut sig);
        incoming::read(plan)
    });
    make_handler(plan, framework, &mut sig);

    let constructor = if options.rejects_duplicates { quote!(rejecting) } else { quote!(operation) };
    let on_error = options.on_error.iter().filter(|_| plan.steps.is_none());
    let on_error = on_error.map(|choose| quote_spanned!(choose.span()=> .on_error_status(#choose)));
    let operation = quote!(#module::#constructor(#name) #(#on_error)*);
    let before = before::statements(plan, &unshared, |error| quote!(#module::__refuse(#error)));
    let former = identity::former(plan);
    let mut prepare = quote!(#former #before #read);
    let mut run = call::run(plan, &operation, &body(plan, framework, &unshared));
    let mut items = TokenStream::new();
    if let Some(inner) = resume::inner(plan, &quote!(#module::Answer), &run) {
        resume::allow_unused_mut(&mut sig);
        prepare.extend(incoming::sent(plan, &module));
        Inner { items, call: run } = inner;
    }
    let respond = respond(plan, framework, &prepare, &run);

    let optional_keys = (framework == Framework::Actix).then(|| check_optional_keys(plan));
    // The outward signature no longer names these, and their imports must not start to warn.
    let promised = function.output().map(promised_traits).unwrap_or_default();
    function.rebuild(
        &sig,
        &quote! {
            #[allow(unused_imports)]
            use #krate::__private::{AnyExtracted as _, AnyReturned as _};
            #(#[allow(unused_imports)] use #promised as _;)*
            #items
            #optional_keys
            #respond
        },
    )
}

fn module(plan: &Plan, framework: Framework) -> TokenStream {
    let krate = plan.krate();
    match framework {
        Framework::Axum => quote!(#krate::axum),
        Framework::Actix => quote!(#krate::actix),
    }
}

fn make_handler(plan: &Plan, framework: Framework, sig: &mut Signature) {
    let krate = plan.krate();
    let request = local("request");
    sig.asyncness.get_or_insert_default();
    match framework {
        Framework::Axum => sig.output = parse_quote!(-> #krate::__private::AxumResponse),
        Framework::Actix => {
            sig.output = parse_quote!(-> #krate::__private::ActixResponse);
            // actix needs the request to turn a value into a response. The parentheses hide this argument from
            // `#[instrument]`, which would log its headers.
            sig.inputs.push(parse_quote!((#request): #krate::__private::ActixRequest));
        }
    }
}

/// The block that runs the user's body, and reads its response into an `Answer`.
fn body(plan: &Plan, framework: Framework, unshared: &[Ident]) -> TokenStream {
    let Plan { function, options, .. } = plan;
    let krate = plan.krate();
    let module = module(plan, framework);
    let request = local("request");
    let returned = local("returned");
    let answer = local("answer");
    let store = local("store");
    let output = function.output().map_or_else(|| parse_quote!(()), inferred);
    let statements = body::statements(plan, function.body.clone());
    let result = quote_spanned!(output.span()=> #krate::__private::Returned(#returned).into_result());
    let (read, read_blocking, store) = match options.store {
        Some(_) => (quote!(within), quote!(within_blocking), Some(quote!(&#store,))),
        None => (quote!(of), quote!(of_blocking), None),
    };
    let request = (framework == Framework::Actix)
        .then(|| if function.is_async() { quote!(&#request,) } else { quote!(&#request.to_request(),) });
    // With steps, the handler's own error says whether its answer is final.
    let [operation, ending] = ["operation", "ending"].map(local);
    let judge = plan.steps.as_ref().map(|_| quote!(let #ending = #operation.ending(&#returned);));
    let end = |answer| if plan.steps.is_some() { quote!(#ending(#answer)) } else { answer };
    let borrowed = unshared.iter().filter(|variable| names(&function.body, variable));
    let borrows = quote!(#(let _ = &mut #borrowed;)*);
    let run = if function.is_async() {
        let ended = end(quote!(#answer.await));
        // An async block has no written type. The dead `return` and the typed `let` coerce its `return`s and its value.
        let block = function.block(quote! {
            #borrows
            if let ::core::option::Option::Some(#returned) = ::core::option::Option::None::<#output> {
                return #returned;
            }
            let #returned: #output = { #statements };
            #[allow(unreachable_code)]
            #returned
        });
        quote! {
            #[allow(clippy::async_yields_async)]
            let #returned = async #block.await;
            #judge
            let #answer = #module::Answer::#read(#store #request #result);
            #ended
        }
    } else {
        let block = function.block(statements);
        let ended = end(quote!(#module::Answer::#read_blocking(#store #request #result)));
        quote! {
            #borrows
            let #returned = #krate::__private::call(|| -> #output #block);
            #judge
            #ended
        }
    };
    quote!({ #run })
}

/// The statements that do `prepare` and `run`, each where it belongs, and give the response.
fn respond(plan: &Plan, framework: Framework, prepare: &TokenStream, run: &TokenStream) -> TokenStream {
    let krate = plan.krate();
    let module = module(plan, framework);
    let request = local("request");
    // Naming each argument moves it into the task, where a guard lives until the commit.
    let held = plan.inputs.iter().filter(|input| !plan.is_for_before(&input.ident)).map(|input| {
        let cfgs = &input.cfgs;
        let ident = &input.ident;
        if plan.function.is_async() {
            return quote!(#(#cfgs)* let _ = &#ident;);
        }
        let private = locate(&plan.private(), ident.span());
        quote_spanned!(ident.span()=> #(#cfgs)* #private::changes_threads(&#ident);)
    });
    let steps =
        plan.options.before.iter().map(|(name, _)| name).filter(|name| !name.to_string().starts_with('_'));
    let work = quote!({ #(#held)* #(let _ = &#steps;)* #run });
    let pin = quote!(::std::boxed::Box::pin);
    let into = quote!(::core::convert::Into::into);
    let respond = match framework {
        _ if plan.function.is_async() && plan.options.pool.is_some() => {
            quote!(#module::detach(async move #work).await)
        }
        _ if plan.function.is_async() => quote!(#into({ #run })),
        // `before` may block, but on actix it must stay on the worker, as it may read the `HttpRequest`.
        Framework::Axum if !plan.options.before.is_empty() => {
            return quote!(#module::__yielding(#pin(async move { #prepare #into(#work) })).await);
        }
        Framework::Axum => {
            quote!(#module::__yielding(#pin(async move { #into(#work) })).await)
        }
        Framework::Actix => quote! {
            let #request = #krate::__private::ActixHead::of(&#request);
            #module::__yielding(#pin(async move { #module::Answer::__send(#work) })).await
        },
    };
    quote!(#prepare #respond)
}

/// actix turns a bad header under `Option<IdempotencyKey>` into `None`, which must not run as a call without a key.
fn check_optional_keys(plan: &Plan) -> TokenStream {
    let krate = plan.krate();
    let request = local("request");
    let refusal = local("refusal");
    let checks = plan.inputs.iter().map(|input| {
        let cfgs = &input.cfgs;
        let ident = &input.ident;
        quote! {
            #(#cfgs)*
            if let ::core::option::Option::Some(#refusal) = #krate::__private::Extracted(&#ident).rejection(&#request) {
                return #refusal;
            }
        }
    });
    checks.collect()
}
