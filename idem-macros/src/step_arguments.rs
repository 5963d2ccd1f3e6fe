//! Rewrites two ways to write a step that would otherwise cause a lifetime error.
//!
//! ```text
//! steps.call("charge", card, |key, card| async move { .. })
//! ```
//! becomes
//! ```text
//! steps.call("charge", StepRequest(card).into_owned(), async move |key, card| { .. })
//! ```

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{ToTokens, quote_spanned};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Expr, Ident, ReturnType, Stmt, Token};

use crate::syntax::{is_punct, locate, same, ungroup};

/// `steps` is the function's argument, and `krate` the path of `idem_diesel`.
pub fn rewrite(code: TokenStream, steps: &Ident, krate: &TokenStream) -> TokenStream {
    let tokens: Vec<_> = code.into_iter().collect();
    let rewritten = tokens.iter().enumerate().map(|(at, token)| {
        let TokenTree::Group(group) = token else { return token.clone() };
        let mut content = rewrite(group.stream(), steps, krate);
        if let [.., TokenTree::Ident(receiver), dot, TokenTree::Ident(method)] = &tokens[..at]
            && same(receiver, steps)
            && is_punct(Some(dot), '.')
            && let Ok(mut list) = Punctuated::<Expr, Token![,]>::parse_terminated.parse2(content.clone())
        {
            if method == "call" && list.len() == 3 {
                own_request(&mut list[1], krate);
            }
            list.last_mut().into_iter().for_each(make_closure_async);
            content = list.into_token_stream();
        }
        let mut rewritten = Group::new(group.delimiter(), content);
        rewritten.set_span(group.span());
        rewritten.into()
    });
    rewritten.collect()
}

/// Makes a request owned, but only if its type needs no inference. The type of `id.into()` comes from the closure.
fn own_request(request: &mut Expr, krate: &TokenStream) {
    let may_be_borrowed = match ungroup(request) {
        Expr::Field(_) | Expr::Lit(_) | Expr::Path(_) | Expr::Reference(_) => true,
        Expr::MethodCall(call) => {
            ["as_str", "as_slice", "as_bytes", "trim"].iter().any(|name| call.method == name)
        }
        _ => false,
    };
    if may_be_borrowed {
        let span = request.span();
        let krate = locate(krate, span);
        *request = Expr::Verbatim(quote_spanned! {span=> {
            #[allow(unused_imports)]
            use #krate::__private::AnyStepRequest as _;
            #krate::__private::StepRequest(#request).into_owned()
        }});
    }
}

/// A plain closure's future cannot borrow the closure's arguments, and an async closure's can.
fn make_closure_async(step: &mut Expr) {
    let Expr::Closure(closure) = step else { return };
    let mut body = ungroup(&closure.body);
    if let Expr::Block(block) = body
        && let [Stmt::Expr(only, None)] = &block.block.stmts[..]
    {
        body = only;
    }
    if let (Expr::Async(future), None, ReturnType::Default) =
        (body.clone(), closure.asyncness, &closure.output)
    {
        closure.asyncness = Some(future.async_token);
        closure.capture = closure.capture.or(future.capture);
        *closure.body = Expr::Verbatim(future.block.into_token_stream());
    }
}
