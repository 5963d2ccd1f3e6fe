//! The mistakes in `key`, and in the variables that an option names.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::{Error, Expr, ExprCall, ExprLit, Ident, Lit, Result};

use crate::function::Binding;
use crate::plan::Key;
use crate::syntax::{mentions, names, root, same, ungroup};

pub fn checked_key<'a>(key: &'a Expr, inputs: &[Binding], is_handler: bool) -> Result<Key<'a>> {
    check_parts(key, inputs)?;
    let names_input = |tokens: &TokenStream| {
        mentions(tokens, "self") || inputs.iter().any(|input| names(tokens, &input.ident))
    };
    // A `header(..)` that names one of the function's arguments is the user's own function, and not a header's name.
    if let Expr::Call(call) = ungroup(key)
        && root(&call.func).is_some_and(|function| function == "header")
        && !names_input(&if is_handler { call.args.to_token_stream() } else { call.to_token_stream() })
    {
        return header_name(call).map(Key::Header);
    }
    if names_input(&key.to_token_stream()) {
        return Ok(Key::Value(key));
    }
    let message = format!(
        "this key names no argument, so it cannot tell a retry from a new call; {}, without quotes",
        choose_from(inputs)
    );
    Err(Error::new_spanned(key, message))
}

fn header_name(call: &ExprCall) -> Result<&Expr> {
    let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
    let is_name = |expr: &&Expr| match ungroup(expr) {
        Expr::Lit(ExprLit { lit: Lit::Str(name), .. }) => {
            !name.value().is_empty() && name.value().chars().all(is_token)
        }
        _ => true,
    };
    let name = call.args.first().filter(|_| call.args.len() == 1).filter(is_name);
    name.ok_or_else(|| {
        Error::new_spanned(call, "`header` takes the name of one header, as in `header(\"Idempotency-Key\")`")
    })
}

/// Catches a misspelt argument. Constants and function calls are left to the compiler.
pub fn check_parts(expr: &Expr, inputs: &[Binding]) -> Result<()> {
    match (ungroup(expr), root(expr)) {
        (Expr::Tuple(tuple), _) => tuple.elems.iter().try_for_each(|part| check_parts(part, inputs)),
        (_, None) => Ok(()),
        (_, Some(name)) => {
            let is_variable = name != "self" && !name.to_string().starts_with(char::is_uppercase);
            if is_variable && !inputs.iter().any(|input| same(&input.ident, name)) {
                return Err(unknown_argument(name, inputs));
            }
            Ok(())
        }
    }
}

pub fn unknown_argument(name: &Ident, inputs: &[Binding]) -> Error {
    Error::new(name.span(), format!("no argument is named `{name}`; {}", choose_from(inputs)))
}

fn choose_from(inputs: &[Binding]) -> String {
    let names: Vec<_> = inputs.iter().map(|input| format!("`{}`", input.ident)).collect();
    if names.is_empty() { "add one".into() } else { format!("choose from {}", names.join(", ")) }
}
