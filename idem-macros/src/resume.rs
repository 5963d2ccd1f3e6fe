//! A function with steps, split so that the completer can call it too.
//!
//! ```text
//! fn checkout(app: &App, id: i64) -> R {
//!     fn run(app: &App, id: i64) -> R { the whole expansion }
//!     fn resume(needs, json) { let app = needs.cloned::<Arc<App>>("app")?; let (id,) = decode(json)?; run(&app, id) }
//!     run(app, id)
//! }
//! ```
//! The body moves to an inner function, as the macro cannot tell whether to call `checkout` or `Self::checkout`.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, FnArg, Ident, Pat, PatType, Result, Signature, Type, parse_quote};

use crate::function::Binding;
use crate::plan::{Framework, Plan};
use crate::syntax::{each_binding, local, locate, mentions, same, ungroup_type};

/// The arguments that bind a variable, each with the expression that passes it on.
type Passed = Vec<(PatType, TokenStream)>;

/// Fails if the arguments cannot be passed on to an inner function.
pub fn check(plan: &Plan) -> Result<()> {
    passed(plan).map(drop)
}

fn passed(plan: &Plan) -> Result<Passed> {
    let function = plan.function;
    let sig = function.without(&plan.supplied());
    let refuse = |span: Span, what: &str| {
        Error::new(
            span,
            format!("the completer calls a handler with steps by itself, so that cannot have {what}"),
        )
    };
    let names_self =
        mentions(&function.sig, "Self") || mentions(&function.body, "Self") || plan.options.names_self;
    if sig.receiver().is_some() || names_self || function.boxed.is_some() || !sig.generics.params.is_empty() {
        return Err(refuse(sig.ident.span(), "`self`, `Self` or generics; make it a free function"));
    }
    let mut passed = Passed::new();
    for argument in sig.inputs {
        let FnArg::Typed(mut argument) = argument else { continue };
        let mut binds = false;
        each_binding(&mut argument.pat, |_| binds = true);
        let owned = match ungroup_type(&argument.ty) {
            Type::Reference(reference) if reference.mutability.is_none() && reference.lifetime.is_none() => {
                matches!(*argument.pat, Pat::Ident(_)).then_some(&*reference.elem)
            }
            other => Some(other),
        };
        let is_simple = owned.is_some_and(|ty| is_owned(ty.to_token_stream())) && !mentions(&argument, "cfg");
        match expression(&argument.pat) {
            _ if !binds => {}
            Some(expression) if is_simple => passed.push((argument, expression)),
            _ => {
                return Err(refuse(
                    argument.span(),
                    "this argument; give it an owned type, and name all its parts",
                ));
            }
        }
    }
    Ok(passed)
}

fn is_owned(ty: TokenStream) -> bool {
    ty.into_iter().all(|token| match token {
        TokenTree::Group(group) => is_owned(group.stream()),
        TokenTree::Ident(ident) => ident != "impl" && ident != "dyn",
        TokenTree::Punct(punct) => !matches!(punct.as_char(), '&' | '\''),
        TokenTree::Literal(_) => true,
    })
}

/// The expression that puts together what the pattern has taken apart.
fn expression(pattern: &Pat) -> Option<TokenStream> {
    let all = |patterns: &mut dyn Iterator<Item = &Pat>| patterns.map(expression).collect::<Option<Vec<_>>>();
    match pattern {
        Pat::Ident(binding) if binding.by_ref.is_none() && binding.subpat.is_none() => {
            Some(binding.ident.to_token_stream())
        }
        Pat::Tuple(tuple) => all(&mut tuple.elems.iter()).map(|parts| quote!((#(#parts,)*))),
        Pat::TupleStruct(syn::PatTupleStruct { path, elems, .. }) => {
            all(&mut elems.iter()).map(|parts| quote!(#path(#(#parts),*)))
        }
        Pat::Struct(syn::PatStruct { path, fields, rest: None, .. }) => {
            let names = fields.iter().map(|field| &field.member);
            let parts = all(&mut fields.iter().map(|field| &*field.pat))?;
            Some(quote!(#path { #(#names: #parts),* }))
        }
        _ => None,
    }
}

/// The function inside, whose `statements` run an attempt.
pub struct Inner {
    pub items: TokenStream,
    /// Its call from the outward function.
    pub call: TokenStream,
}

/// `None` without steps, or if `check` fails. In a handler it also takes `sent` and, on actix-web, `request`.
pub fn inner(plan: &Plan, output: &TokenStream, statements: &TokenStream) -> Option<Inner> {
    plan.steps.as_ref()?;
    let (arguments, mut expressions): (Vec<_>, Vec<_>) = passed(plan).ok()?.into_iter().unzip();
    let private = plan.private();
    let is_async = plan.function.is_async();
    let mut added = Vec::new();
    if plan.framework.is_some() {
        added.push((local("sent"), quote!(#private::Sent)));
    }
    if plan.framework == Some(Framework::Actix) {
        added.push((
            local("request"),
            if is_async { quote!(#private::ActixRequest) } else { quote!(#private::ActixHead) },
        ));
    }
    expressions.extend(added.iter().map(|(name, _)| name.to_token_stream()));
    let added = added.iter().map(|(name, ty)| quote!(#name: #ty));
    let asyncness = is_async.then(|| quote!(async));
    let wait = is_async.then(|| quote!(.await));
    let call = quote!(__idem_run(#(#expressions),*) #wait);
    let resume = resume(plan, &call);
    let items = quote! {
        #[allow(clippy::too_many_arguments, clippy::needless_pass_by_value, clippy::used_underscore_binding)]
        #asyncness fn __idem_run(#(#arguments,)* #(#added),*) -> #output { #statements }
        #resume
    };
    Some(Inner { items, call })
}

/// The outward function only passes its arguments on.
pub fn allow_unused_mut(sig: &mut Signature) {
    for argument in &mut sig.inputs {
        if let FnArg::Typed(argument) = argument {
            argument.attrs.push(parse_quote!(#[allow(unused_mut)]));
        }
    }
}

fn resume(plan: &Plan, call: &TokenStream) -> TokenStream {
    let private = plan.private();
    let [needs, json, sent, request, decode_variable] =
        ["needs", "json", "sent", "request", "decode"].map(local);
    let is_stored = |input: &&Binding| plan.fingerprinted().any(|stored| same(&stored.ident, &input.ident));
    let (stored, states): (Vec<_>, Vec<_>) = plan.inputs.iter().partition(is_stored);

    let state_names: Vec<_> = states.iter().map(|input| &input.ident).collect();
    let states = states.iter().map(|input| {
        let ident = &input.ident;
        let name = ident.to_string();
        let find = |ty| quote!(#private::StateOf::<#ty>(::core::marker::PhantomData).find(#needs, #name));
        let found = match input.ty.as_ref().map(ungroup_type) {
            Some(Type::Reference(syn::TypeReference { elem, .. })) => find(quote!(::std::sync::Arc<#elem>)),
            Some(ty) => find(ty.to_token_stream()),
            None => quote!(#needs.cloned(#name).map(#private::found)),
        };
        quote!(let #ident = #found?;)
    });
    let sent = plan.framework.map(|_| (sent, quote!(#private::Sent)));
    let restored = stored.iter().map(|input| {
        let ty = match input.ty.as_ref().map(ungroup_type) {
            Some(Type::Reference(syn::TypeReference { elem, .. })) => quote!(::std::boxed::Box<#elem>),
            Some(ty) => ty.to_token_stream(),
            None => quote!(_),
        };
        (input.ident.clone(), ty)
    });
    let (names, types): (Vec<Ident>, Vec<_>) = sent.into_iter().chain(restored).unzip();
    let span = plan.function.sig.paren_token.span.join();
    let decode = locate(&quote!(#private::decode), span);
    let decode = quote_spanned!(span=> #decode::<(#(#private::Restored<#types, _>,)*)>(#json));
    let borrowed: Vec<_> =
        plan.inputs.iter().filter(|input| input.is_borrowed()).map(|input| &input.ident).collect();
    let call = quote!({ #(let #state_names = #state_names();)* #(let #borrowed = &*#borrowed;)* ::core::mem::drop(#call); });

    let some = quote!(::core::option::Option::Some);
    let ok = quote!(::core::result::Result::Ok);
    let pattern = quote!(#some((#(#private::Restored(#names, _),)*)));
    let (decoded, job) = if plan.framework == Some(Framework::Actix) {
        // actix-web's extractors need not be `Send`, so the job decodes them on its own thread. The first decoding only
        // tells whether they still decode.
        let head = quote!(#private::ActixHead::empty());
        let head = if plan.function.is_async() { quote!(#head.to_request()) } else { head };
        let decoded = quote! {
            let #decode_variable = |#json: ::core::option::Option<&[u8]>| #decode;
            if #decode_variable(#json).is_none() { return #ok(::core::option::Option::None); }
            let #json = #json.map(<[u8]>::to_vec);
        };
        let run =
            quote!(if let #pattern = #decode_variable(#json.as_deref()) { let #request = #head; #call });
        (
            decoded,
            if plan.function.is_async() { quote!(#private::block_locally(async move { #run })) } else { run },
        )
    } else {
        (quote!(let #pattern = #decode else { return #ok(::core::option::Option::None) };), call)
    };
    quote! {
        #[allow(clippy::all, clippy::pedantic, unused_imports, dropping_copy_types)]
        fn __idem_resume(#needs: &mut #private::Needs<'_>, #json: ::core::option::Option<&[u8]>) -> #private::Resumed {
            use #private::{ClonedState as _, OtherState as _};
            #(#states)*
            #decoded
            #ok(#some(::std::boxed::Box::pin(async move { #job })))
        }
    }
}
