//! The expansion: one call of the closure API.
//!
//! ```text
//! #[idempotent(key = id, ttl = "1h")]
//! fn pay(conn: &mut PgConnection, id: i64) -> R { body }
//! ```
//! becomes
//! ```text
//! fn pay(conn: &mut PgConnection, id: i64) -> R {
//!     let identity = Identity::new(&id).argument(&id);
//!     let operation = Operation::<R>::new("shop::pay").ttl(Duration::new(3600, 0));
//!     operation.run(conn, identity, |conn: &mut PgConnection, _| -> R { body })
//! }
//! ```
//! The closure does not `move`, so an argument that the body only borrows, such as a guard, outlives the commit.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, FnArg, Ident, Signature, Type, parse_quote};

use crate::function::{Binding, Function};
use crate::options::Options;
use crate::plan::Plan;
use crate::syntax::{each_binding, inferred, local, locate, ungroup_type};
use crate::web::{self, Framework};
use crate::{fallback, identity, valid};

pub fn attribute(options: TokenStream, item: &TokenStream, framework: Option<Framework>) -> TokenStream {
    let Ok(function) = syn::parse2::<Function>(item.clone()) else {
        let error = Error::new(Span::call_site(), "`#[idempotent]` goes on a function with a body")
            .into_compile_error();
        return quote!(#error #item);
    };
    let (options, parsed) = Options::parse(options);
    match parsed.and_then(|()| valid::plan(&options, &function, framework)) {
        Ok(plan) => framework.map_or_else(|| plain(&plan), |framework| web::handler(&plan, framework)),
        Err(error) => fallback::expand(&options, &function, framework, &error),
    }
}

fn plain(plan: &Plan) -> TokenStream {
    let Plan { function, options, .. } = plan;
    let lent: Vec<_> = [&plan.conn].into_iter().chain(&plan.call).map(|binding| &binding.ident).collect();
    let (moves, body) = match &function.boxed {
        Some(boxed) => boxed.split(&lent),
        None => (TokenStream::new(), function.body.clone()),
    };
    let output = function.output().map(inferred);
    let block = function.block(body);

    let (krate, name) = (plan.krate(), name(plan));
    let constructor = if options.rejects_duplicates { quote!(rejected) } else { quote!(replayed) };
    let on_error = options.on_error.iter().map(|choose| quote_spanned!(choose.span()=> .on_error(#choose)));
    let (start, end) = (quote!(#krate::__private::#constructor::<), quote!(>(#name)));
    let [start, end] = [start, end].map(|tokens| locate(&tokens, function.output().span()));
    let operation = quote!(#start #output #end #(#on_error)*);
    let run = run(plan, &operation, &quote!(-> #output #block));

    let statements = match function.boxed {
        Some(_) => quote!(::std::boxed::Box::pin(async move { #moves #run })),
        None => run,
    };
    function.rebuild(&signature(plan), &statements)
}

/// The operation's name. A default one is registered, so that a clash can be found.
pub fn name(plan: &Plan) -> TokenStream {
    if let Some(name) = &plan.options.name {
        return name.to_token_stream();
    }
    let (krate, function) = (plan.krate(), plan.function.sig.ident.unraw().to_string());
    quote!(#krate::__default_name!(#function))
}

/// The statements that run `body`, which is what follows a closure's parameters.
pub fn run(plan: &Plan, operation: &TokenStream, body: &TokenStream) -> TokenStream {
    let identity_var = local("identity");
    let (identity, settings, parameters) = (identity::build(plan), settings(plan), parameters(plan));
    let conn = &plan.conn.ident;
    let (method, source) = match (&plan.options.pool, plan.conn.is_borrowed()) {
        (Some(pool), _) => ("run_pooled", quote_spanned!(pool.span()=> &#pool)),
        (None, true) => ("run", quote!(#conn)),
        (None, false) => ("run", quote_spanned!(conn.span()=> &mut #conn)),
    };

    // One span for the whole call and its `await` lets the compiler fold their errors into one.
    let span = source.span();
    let receiver = Ident::new("__idem_operation", span);
    let call = if plan.function.is_async() {
        let method = Ident::new(&format!("{method}_async"), span);
        quote_spanned!(span=> #receiver.#method(#source, #identity_var, async |#parameters| #body).await)
    } else {
        let method = Ident::new(method, span);
        quote_spanned!(span=> #receiver.#method(#source, #identity_var, |#parameters| #body))
    };
    quote! {
        #identity
        let #receiver = #operation #settings;
        #call
    }
}

fn settings(plan: &Plan) -> TokenStream {
    let (krate, options) = (plan.krate(), plan.options);
    let ttl = options
        .ttl
        .as_ref()
        .map(|ttl| ttl.duration().map_or_else(|| quote!(.forever()), |ttl| quote!(.ttl(#ttl))));
    let wait = options.wait.iter().filter_map(crate::duration::Time::duration);
    let isolation = options.isolation.iter();
    let store_request = options.store_request.then(|| quote!(.store_request()));
    let without_key = options.runs_without_key.then(|| quote!(.allow_missing_key()));
    quote!(#ttl #(.wait(#wait))* #(.isolation(#krate::Isolation::#isolation))* #store_request #without_key)
}

/// The closure's parameters keep the user's tokens, so that an unused `conn` still warns.
fn parameters(plan: &Plan) -> TokenStream {
    let parameter = |binding: &Binding| {
        let (ident, mutability) = (&binding.ident, binding.mutability.filter(|_| binding.is_borrowed()));
        let ty: Type = match binding.ty.as_ref().map(ungroup_type) {
            // The loan is the closure's own, whatever lifetime the signature names.
            Some(Type::Reference(reference)) => {
                inferred(&Type::Reference(syn::TypeReference { lifetime: None, ..reference.clone() }))
            }
            _ => parse_quote!(_),
        };
        quote!(#mutability #ident: #ty)
    };
    let (conn, call) = (parameter(&plan.conn), plan.call.as_ref().map_or_else(|| quote!(_), parameter));
    quote!(#conn, #call)
}

/// The outward signature. Its connection is `mut` exactly when idem has to borrow it.
pub fn signature(plan: &Plan) -> Signature {
    let mut sig = plan.function.without(&plan.supplied());
    for argument in &mut sig.inputs {
        let FnArg::Typed(argument) = argument else { continue };
        let mut is_marked_unused = false;
        each_binding(&mut argument.pat, |binding| {
            is_marked_unused |= binding.ident.to_string().starts_with('_');
            if binding.ident == plan.conn.ident {
                binding.mutability = (!plan.conn.is_borrowed()).then(Default::default);
            }
        });
        // The expansion uses an argument even where the body does not.
        if is_marked_unused {
            argument.attrs.push(parse_quote!(#[allow(clippy::used_underscore_binding)]));
        }
    }
    sig
}
