//! What every expansion shares: the outward signature, and the statements that run the operation.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{FnArg, GenericArgument, Ident, PathArguments, Signature, Type, parse_quote};

use crate::duration::Time;
use crate::function::Binding;
use crate::identity;
use crate::plan::Plan;
use crate::syntax::{each_binding, inferred, local, locate, ungroup_type, without_impl_trait};

/// The statements that run `body`, which is what follows a closure's parameters.
pub fn run(plan: &Plan, operation: &TokenStream, body: &TokenStream) -> TokenStream {
    let identity_var = local("identity");
    let identity = identity::build(plan);
    let settings = settings(plan);
    let parameters = parameters(plan);
    // The body may move the store's owner, so the expansion keeps a clone.
    let store = plan.options.store.iter().map(|store| {
        let krate = plan.krate();
        let variable = local("store");
        quote_spanned!(store.span()=> let #variable = <#krate::Store as ::core::clone::Clone>::clone(&#store);)
    });
    let Source { method, pool, prepare, argument: source } = source(plan);

    // One span for the whole call and its `await` lets the compiler fold their errors into one.
    let span = source.span();
    // A handler with steps names the operation in its body, so there it needs the hygiene of `local`.
    let receiver = if plan.is_handler_with_steps() {
        locate(&local("operation"), span)
    } else {
        quote_spanned!(span=> __idem_operation)
    };
    let call = if plan.function.is_async() {
        let method = Ident::new(&format!("{method}_async"), span);
        quote_spanned!(span=> #receiver.#method(#source, #identity_var, async |#parameters| #body).await)
    } else if plan.yields() {
        let method = Ident::new(&format!("{method}_yielding"), span);
        quote_spanned!(span=> #receiver.#method(#source, #identity_var, |#parameters| #body).await)
    } else {
        let method = Ident::new(method, span);
        quote_spanned!(span=> #receiver.#method(#source, #identity_var, |#parameters| #body))
    };
    // Unlike `let`, `match` keeps the temporaries of the pool's expression alive.
    let variable = local("pool");
    let mut call = quote!(#prepare #call);
    if let Some(pool) = pool {
        call = quote!(match #pool { #variable => { #call } });
    }
    let private = plan.private();
    let mut operation = quote!(#operation #settings);
    if plan.is_handler_with_steps() {
        let on_error =
            plan.options.on_error.iter().map(|choose| quote_spanned!(choose.span()=> .on_error(#choose)));
        let output = plan
            .function
            .output()
            .map_or_else(|| parse_quote!(()), |output| without_impl_trait(output, parse_quote!(())));
        let krate = plan.krate();
        operation = quote!(#private::HandlerSteps::<_, <#output as #krate::Fallible>::Error>::new(#operation) #(#on_error)*);
    }
    quote! {
        #[allow(unused_imports)]
        use #private::AnyPool as _;
        #identity
        #(#store)*
        let #receiver = #operation;
        #call
    }
}

/// Where the call gets its connection.
struct Source {
    method: &'static str,
    /// An expression to evaluate once, for `prepare` and `argument` to name.
    pool: Option<TokenStream>,
    prepare: TokenStream,
    argument: TokenStream,
}

fn source(plan: &Plan) -> Source {
    let Some(pool) = &plan.options.pool else {
        let source = plan.conn.iter().map(|conn| {
            let ident = &conn.ident;
            if conn.is_borrowed() { quote!(#ident) } else { quote_spanned!(ident.span()=> &mut #ident) }
        });
        return Source {
            method: "run",
            pool: None,
            prepare: warn_of_unused_conn(plan),
            argument: source.collect(),
        };
    };
    let span = pool.span();
    let variable = local("pool");
    let private = locate(&plan.private(), span);
    let pool = if plan.body_may_move_pool() {
        quote_spanned!(span=> &*#private::NamedPool(&#pool).apart_from_the_body())
    } else {
        quote_spanned!(span=> &#pool)
    };
    let pooled = |pool, prepare, argument| Source { method: "run_pooled", pool, prepare, argument };
    if plan.steps.is_some() {
        // An async run clones the pool, so a method call strips any extra reference from it.
        let mut argument =
            quote_spanned!(span=> { use #private::Borrowed as _; (*#variable).__idem_borrowed() });
        if plan.steps.as_ref().is_some_and(has_inferred_connection) {
            argument = quote_spanned!(span=> #private::NamedPool(#argument).for_the_call());
        }
        return Source { method: "run_steps", pool: Some(pool), prepare: TokenStream::new(), argument };
    }
    if plan.conn.is_none() {
        return pooled(
            Some(quote_spanned!(span=> #private::lending(#pool))),
            TokenStream::new(),
            locate(&variable, span),
        );
    }
    let Some(conn) = plan.unused_conn() else { return pooled(None, TokenStream::new(), pool) };
    // Only the pool's type tells whether it is `Joined`. The argument's type is named so that its import stays in use.
    let ty = without_impl_trait(&borrowed_type(conn), parse_quote!(()));
    let warning = warn_of_unused_conn(plan);
    let prepare = quote! {
        let _: ::core::marker::PhantomData<#ty>;
        #warning
    };
    pooled(Some(pool), prepare, quote_spanned!(span=> #private::NamedPool(#variable).for_the_call()))
}

/// Whether the type is written `Steps<'_, _, E>`. The steps then get their connection from a `Joined` pool's `get`.
fn has_inferred_connection(steps: &Binding) -> bool {
    let Some(Type::Reference(reference)) = steps.ty.as_ref().map(ungroup_type) else { return false };
    let Type::Path(ty) = ungroup_type(&reference.elem) else { return false };
    let Some(PathArguments::AngleBracketed(arguments)) = ty.path.segments.last().map(|last| &last.arguments)
    else {
        return false;
    };
    let first_type = arguments.args.iter().find(|argument| matches!(argument, GenericArgument::Type(_)));
    matches!(first_type, Some(GenericArgument::Type(Type::Infer(_))))
}

/// A statement that the compiler warns of, at `conn`, unless the pool is `Joined`.
fn warn_of_unused_conn(plan: &Plan) -> TokenStream {
    let Some(conn) = plan.unused_conn().filter(|conn| !conn.ident.to_string().starts_with('_')) else {
        return TokenStream::new();
    };
    let private = plan.private();
    let pool = local("pool");
    let span = conn.ident.span();
    if plan.options.pool.is_some() {
        return quote_spanned!(span=> { use #private::NamedPool; NamedPool(#pool).conn_is_never_used(); });
    }
    quote_spanned!(span=> { use #private::conn_is_never_used; conn_is_never_used(); })
}

fn settings(plan: &Plan) -> TokenStream {
    let krate = plan.krate();
    let options = plan.options;
    let [ttl, wait] = [&options.ttl, &options.wait].map(|time| time.iter().filter_map(Time::duration));
    let timeout = options.timeout.iter().filter_map(|(_, timeout)| timeout.duration());
    let [lease, downstream_ttl] = [&options.lease, &options.downstream_ttl]
        .map(|time| time.iter().filter_map(|(_, time)| time.duration()));
    let isolation = options.isolation.iter();
    let store_request = options.store_request.then(|| quote!(.store_request()));
    let without_key = options.runs_without_key.then(|| quote!(.allow_missing_key()));
    let store = options.store.iter().map(|_| local("store"));
    quote!(#(.store(&#store))* #(.ttl(#ttl))* #(.wait(#wait))* #(.timeout(#timeout))* #(.lease(#lease))* #(.downstream_ttl(#downstream_ttl))*
        #(.isolation(#krate::Isolation::#isolation))* #store_request #without_key)
}

/// The closure's parameters keep the user's tokens, so that an unused one still warns. `source` warns of `conn`.
fn parameters(plan: &Plan) -> TokenStream {
    if let Some(steps) = &plan.steps {
        return parameter(steps);
    }
    let [mut conn, call] =
        [&plan.conn, &plan.call].map(|binding| binding.as_ref().map_or_else(|| quote!(_), parameter));
    // The type of an unused `conn` depends on the pool. The name stays, as a macro in the body may use it.
    if let Some(Binding { ident, .. }) = plan.unused_conn() {
        conn = quote!(#[allow(unused_variables)] #ident);
    }
    quote!(#conn, #call)
}

pub fn parameter(binding: &Binding) -> TokenStream {
    let ident = &binding.ident;
    let mutability = binding.mutability.filter(|_| binding.is_borrowed());
    let ty = inferred(&borrowed_type(binding));
    quote!(#mutability #ident: #ty)
}

/// The argument's type without its lifetime, as the closure borrows for less time than the signature may name.
fn borrowed_type(binding: &Binding) -> Type {
    match binding.ty.as_ref().map(ungroup_type) {
        Some(Type::Reference(reference)) => {
            Type::Reference(syn::TypeReference { lifetime: None, ..reference.clone() })
        }
        _ => parse_quote!(_),
    }
}

/// The outward signature. Its connection is `mut` exactly when idem has to borrow it.
pub fn signature(plan: &Plan) -> Signature {
    let mut sig = plan.function.without(&plan.supplied());
    for argument in &mut sig.inputs {
        let FnArg::Typed(argument) = argument else { continue };
        let mut is_marked_unused = false;
        each_binding(&mut argument.pat, |binding| {
            is_marked_unused |= binding.ident.to_string().starts_with('_');
            if let Some(conn) = plan.conn.as_ref().filter(|conn| conn.ident == binding.ident) {
                binding.mutability = (!conn.is_borrowed()).then(Default::default);
            }
        });
        // The expansion uses an argument even where the body does not.
        if is_marked_unused {
            argument.attrs.push(parse_quote!(#[allow(clippy::used_underscore_binding)]));
        }
    }
    sig
}
