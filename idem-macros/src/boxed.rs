//! Functions that `#[async_trait]` has rewritten, which look sync and are not.
//!
//! ```text
//! fn f<'life0, 'async_trait>(&'life0 self, __arg1: (u8, u8)) -> Pin<Box<dyn Future<Output = R> + 'async_trait>> {
//!     Box::pin(async move {
//!         let __self = self;
//!         let (a, b) = { let __arg1 = __arg1; __arg1 };
//!         let __ret: R = { /* the body */ };
//!         __ret
//!     })
//! }
//! ```

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{
    Expr, FnArg, GenericArgument, GenericParam, Ident, Local, Pat, PathArguments, ReturnType, Signature,
    Stmt, Type, TypeParamBound, WherePredicate,
};

use crate::syntax::mentions;

pub struct Boxed {
    /// The future's output.
    pub output: Type,
    /// The `let`s that move the arguments into the future.
    moves: Vec<Local>,
    rest: Vec<Stmt>,
}

pub fn recognize(sig: &Signature, body: &TokenStream) -> Option<Boxed> {
    let ReturnType::Type(_, returned) = &sig.output else { return None };
    let output = future_output(returned)?.clone();
    let Expr::Call(call) = syn::parse2(body.clone()).ok()? else { return None };
    let Expr::Async(future) = call.args.into_iter().next()? else { return None };

    let generated = mentions(&sig.generics, "async_trait");
    let mut moves = Vec::new();
    let mut rest = Vec::new();
    for statement in future.block.stmts {
        match statement {
            Stmt::Local(local)
                if generated && !mentions(&local.pat, "__ret") && !mentions(&local.pat, "__self") =>
            {
                moves.push(local);
            }
            other => rest.push(other),
        }
    }
    Some(Boxed { output, moves, rest })
}

/// Finds `R` in `Pin<Box<dyn Future<Output = R>>>`.
fn future_output(ty: &Type) -> Option<&Type> {
    let path = match ty {
        Type::Path(ty) => &ty.path,
        Type::TraitObject(object) => match object.bounds.first()? {
            TypeParamBound::Trait(bound) => &bound.path,
            _ => return None,
        },
        _ => return None,
    };
    let PathArguments::AngleBracketed(generics) = &path.segments.last()?.arguments else { return None };
    match generics.args.first()? {
        GenericArgument::AssocType(assoc) if assoc.ident == "Output" => Some(&assoc.ty),
        GenericArgument::Type(inner) => future_output(inner),
        _ => None,
    }
}

impl Boxed {
    /// The pattern that the user wrote, where the signature has `__arg1`.
    pub fn written_pattern(&self, argument: &Pat) -> Option<&Pat> {
        let name = argument.to_token_stream().to_string();
        let moves_it = |local: &&Local| local.init.as_ref().is_some_and(|init| mentions(&init.expr, &name));
        self.moves.iter().find(moves_it).map(|local| &local.pat)
    }

    /// Splits the future into the statements that run before the key is read, and the body, to which idem passes `lent`.
    pub fn split(&self, lent: &[&Ident]) -> (TokenStream, TokenStream) {
        let is_lent = |local: &&Local| lent.iter().any(|name| mentions(&local.pat, &name.to_string()));
        let (inside, before): (Vec<_>, Vec<_>) = self.moves.iter().partition(is_lent);
        let rest = &self.rest;
        (quote!(#(#before)*), quote!(#(#inside)* #(#rest)*))
    }
}

/// Drops the lifetimes that `#[async_trait]` added for removed arguments, as the trait's signature lacks them.
pub fn drop_lifetimes(sig: &mut Signature, removed: &[FnArg]) {
    let is_unused = |name: &Ident| {
        let name = name.to_string();
        name.starts_with("life") && removed.iter().any(|argument| mentions(argument, &name))
    };
    let generics = &mut sig.generics;
    generics.params = std::mem::take(&mut generics.params)
        .into_iter()
        .filter(|param| !matches!(param, GenericParam::Lifetime(param) if is_unused(&param.lifetime.ident)))
        .collect();
    if let Some(clause) = &mut generics.where_clause {
        clause.predicates = std::mem::take(&mut clause.predicates)
            .into_iter()
            .filter(
                |bound| !matches!(bound, WherePredicate::Lifetime(bound) if is_unused(&bound.lifetime.ident)),
            )
            .collect();
    }
}
