//! Functions whose callers could get each other's answers, unless they have a `scope`.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Error, Expr, FnArg, Ident, Result};

use super::key::check_parts;
use crate::function::Binding;
use crate::plan::Plan;
use crate::syntax::{arguments, is_punct, mentions, names, root, same, ungroup};

pub fn check(plan: &Plan, variables: &[Binding]) -> Result<()> {
    if let Some(scope) = &plan.options.scope {
        return check_parts(scope, variables);
    }
    let sig = &plan.function.sig;
    let needed = |what: &str, example: &str| {
        format!("{what}; say whose key it is, as in `scope = {example}`, or write `scope = ()` to share keys")
    };
    if plan.framework.is_some() {
        let message =
            needed("a handler needs `scope`, or one client could replay another's response", "user.id");
        return Err(Error::new(Span::call_site(), message));
    }
    if let Some(receiver) = sig.receiver() {
        let message = needed("a method needs `scope`, as `self` is not in the fingerprint", "self.tenant");
        return Err(Error::new_spanned(receiver, message));
    }

    if let Some((argument, used)) = unfingerprinted_use(plan) {
        let what = format!(
            "this function needs `scope`, as `{argument}` is not in the fingerprint and the body uses more of it than the \
             pool or the store"
        );
        return Err(Error::new(used, needed(&what, &format!("{argument}.tenant"))));
    }

    // The connection's type says nothing about who is calling.
    let generic = needed("a generic function needs `scope`, as types are not in the fingerprint", "T::NAME");
    let of_connection = |name: &Ident| plan.conn.iter().chain(&plan.steps).any(|conn| names(&conn.ty, name));
    if let Some(param) = sig.generics.type_params().find(|param| !of_connection(&param.ident)) {
        return Err(Error::new(param.ident.span(), generic));
    }
    let is_generic = |argument: &&FnArg| {
        matches!(argument, FnArg::Typed(typed)
            if mentions(&typed.ty, "impl") && !plan.conn.iter().any(|conn| names(&typed.pat, &conn.ident)))
    };
    sig.inputs.iter().find(is_generic).map_or(Ok(()), |argument| Err(Error::new_spanned(argument, generic)))
}

/// The arguments that only `before` uses, to compute the scope. Nothing else of them may reach the body.
pub fn only_for_before(plan: &Plan) -> Vec<Ident> {
    let options = plan.options;
    // A run of steps must store these arguments, as the completer runs `before` again.
    if plan.compares_http || options.request.is_some() || plan.steps.is_some() {
        return Vec::new();
    }
    let parts: Vec<_> = match options.scope.as_ref().map(ungroup) {
        Some(Expr::Tuple(tuple)) => tuple.elems.iter().collect(),
        scope => scope.into_iter().collect(),
    };
    let parts: Vec<_> = parts.into_iter().map(|part| words(place(part).to_token_stream())).collect();
    let mut code = plan.function.body.clone();
    code.extend(options.before.iter().map(|(_, value)| value.to_token_stream()));
    let is_in_scope =
        |value: &Ident| parts.contains(&vec![value.to_string()]) || other_use(&code, value, &parts).is_none();
    let is_left_out = |name: &&Ident| {
        plan.is_for_before(name)
            && !names(&options.key, name)
            && !names(&options.scope, name)
            && options
                .before
                .iter()
                .filter(|(_, expr)| names(expr, name))
                .all(|(value, _)| names(&options.scope, value) && is_in_scope(value))
    };
    plan.unskipped().map(|input| &input.ident).filter(is_left_out).cloned().collect()
}

/// Finds an argument that is unfingerprinted only because an option starts with it, and a use of its other parts.
fn unfingerprinted_use<'a>(plan: &Plan<'a>) -> Option<(&'a Ident, Span)> {
    let options = plan.options;
    let body = &plan.function.body;
    let named = || [&options.pool, &options.store, &options.signed_by].into_iter().flatten();
    let mut code = plan.function.boxed.as_ref().map_or_else(|| body.clone(), |boxed| boxed.split(&[]).1);
    code.extend(
        options.before.iter().filter(|(name, _)| names(body, name)).map(|(_, value)| value.to_token_stream()),
    );
    let is_left_out_by_itself = |argument: &&Ident| {
        options.request.is_none()
            && plan.inputs.iter().any(|input| same(&input.ident, argument))
            && !options.skip.iter().any(|skipped| same(skipped, argument))
    };
    named().filter_map(root).filter(is_left_out_by_itself).find_map(|argument| {
        let parts: Vec<_> = named().map(|expr| words(place(expr).to_token_stream())).collect();
        Some((argument, other_use(&code, argument, &parts)?))
    })
}

/// The expression without what only borrows or copies its value: `app.db` in `&app.db.clone()`.
fn place(expr: &Expr) -> &Expr {
    match ungroup(expr) {
        Expr::Reference(reference) => place(&reference.expr),
        Expr::Unary(unary) => place(&unary.expr),
        Expr::MethodCall(call)
            if ["as_ref", "clone", "get_ref", "lending"].iter().any(|name| call.method == name) =>
        {
            place(&call.receiver)
        }
        other => other,
    }
}

fn words(tokens: impl IntoIterator<Item = TokenTree>) -> Vec<String> {
    tokens.into_iter().map(|token| token.to_string()).collect()
}

/// Where the code uses the argument, other than through one of these parts of it.
fn other_use(code: &TokenStream, argument: &Ident, parts: &[Vec<String>]) -> Option<Span> {
    let tokens: Vec<_> = code.clone().into_iter().collect();
    tokens.iter().enumerate().find_map(|(at, token)| match token {
        TokenTree::Group(group) => other_use(&group.stream(), argument, parts),
        TokenTree::Literal(text) => is_formatted(&text.to_string(), argument).then(|| text.span()),
        TokenTree::Ident(ident) if same(ident, argument) && is_variable(&tokens, at) => {
            let is_part = |part: &Vec<String>| words(tokens[at..].iter().take(part.len()).cloned()) == *part;
            // An argument that is itself the pool may still have fields for other things.
            let is_allowed =
                |part: &Vec<String>| is_part(part) && (part.len() > 1 || !has_named_field(&tokens[at + 1..]));
            (!parts.iter().any(is_allowed)).then(|| ident.span())
        }
        _ => None,
    })
}

fn is_formatted(text: &str, argument: &Ident) -> bool {
    ['}', ':'].iter().any(|end| text.contains(&format!("{{{argument}{end}")))
}

/// Whether the identifier at this place is no field, no method and no part of a path.
fn is_variable(tokens: &[TokenTree], at: usize) -> bool {
    let is = |offset: isize, symbol| {
        at.checked_add_signed(offset).is_some_and(|at| is_punct(tokens.get(at), symbol))
    };
    let is_member = is(-1, '.') && !is(-2, '.');
    let follows_path = is(-1, ':') && is(-2, ':');
    !(is_member || follows_path || is(1, ':'))
}

fn has_named_field(rest: &[TokenTree]) -> bool {
    let is_call = arguments(rest.get(2)).is_some() || is_punct(rest.get(2), ':');
    is_punct(rest.first(), '.') && matches!(rest.get(1), Some(TokenTree::Ident(_))) && !is_call
}
