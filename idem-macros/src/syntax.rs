//! Small questions about syntax trees.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Expr, Ident, Pat, PatIdent, Path, PathArguments, Type, TypeImplTrait, TypeParamBound, parse_quote,
};

/// A local that the user's code cannot see or shadow.
pub fn local(name: &str) -> Ident {
    Ident::new(&format!("__idem_{name}"), Span::mixed_site())
}

pub fn same(a: &Ident, b: &Ident) -> bool {
    a.unraw() == b.unraw()
}

/// Looks through parentheses, and through the invisible ones that `macro_rules!` leaves.
pub fn ungroup(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => ungroup(&group.expr),
        Expr::Paren(paren) => ungroup(&paren.expr),
        other => other,
    }
}

pub fn ungroup_type(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungroup_type(&group.elem),
        Type::Paren(paren) => ungroup_type(&paren.elem),
        other => other,
    }
}

/// The variable that an expression starts from: `app` in `&app.db.pool()`. `None` for `pool_of(app)`.
pub fn root(expr: &Expr) -> Option<&Ident> {
    match ungroup(expr) {
        Expr::Path(path) => path.path.get_ident(),
        Expr::Field(field) => root(&field.base),
        Expr::MethodCall(call) => root(&call.receiver),
        Expr::Index(index) => root(&index.expr),
        Expr::Reference(reference) => root(&reference.expr),
        Expr::Unary(unary) => root(&unary.expr),
        _ => None,
    }
}

/// Whether `name` occurs anywhere in `tokens`, a format string's braces included.
pub fn mentions(tokens: &impl ToTokens, name: &str) -> bool {
    tokens.to_token_stream().into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident.unraw() == name,
        TokenTree::Group(group) => mentions(&group.stream(), name),
        TokenTree::Literal(literal) => literal.to_string().contains(&format!("{{{name}")),
        TokenTree::Punct(_) => false,
    })
}

/// Whether `tokens` mention this variable.
pub fn names(tokens: &impl ToTokens, variable: &Ident) -> bool {
    mentions(tokens, &variable.unraw().to_string())
}

pub fn is_punct(token: Option<&TokenTree>, symbol: char) -> bool {
    matches!(token, Some(TokenTree::Punct(punct)) if punct.as_char() == symbol)
}

/// The token, if it is in parentheses as a call's arguments are.
pub fn arguments(token: Option<&TokenTree>) -> Option<&Group> {
    match token {
        Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Parenthesis => Some(group),
        _ => None,
    }
}

/// Visits the variables that a pattern binds, in order.
pub fn each_binding(pattern: &mut Pat, visit: impl FnMut(&mut PatIdent)) {
    struct Bindings<F>(F);

    impl<F: FnMut(&mut PatIdent)> VisitMut for Bindings<F> {
        fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
            // A capital marks a unit struct, which binds nothing.
            if !binding.ident.to_string().starts_with(char::is_uppercase) {
                self.0(binding);
            }
            visit_mut::visit_pat_ident_mut(self, binding);
        }
    }

    Bindings(visit).visit_pat_mut(pattern);
}

/// The type as a closure may spell it, with `_` for each `impl Trait`.
pub fn inferred(ty: &Type) -> Type {
    without_impl_trait(ty, parse_quote!(_))
}

pub fn without_impl_trait(ty: &Type, replacement: Type) -> Type {
    struct Replace(Type);

    impl VisitMut for Replace {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            if matches!(ungroup_type(ty), Type::ImplTrait(_)) {
                *ty = self.0.clone();
            }
            visit_mut::visit_type_mut(self, ty);
        }
    }

    let mut ty = ty.clone();
    Replace(replacement).visit_type_mut(&mut ty);
    ty
}

/// The `Trait` of each `impl Trait` in the type, without its arguments.
pub fn promised_traits(ty: &Type) -> Vec<Path> {
    struct Traits(Vec<Path>);

    impl VisitMut for Traits {
        fn visit_type_impl_trait_mut(&mut self, ty: &mut TypeImplTrait) {
            for bound in &mut ty.bounds {
                let TypeParamBound::Trait(bound) = bound else { continue };
                bound.path.segments.iter_mut().for_each(|segment| segment.arguments = PathArguments::None);
                self.0.push(bound.path.clone());
            }
        }
    }

    let mut traits = Traits(Vec::new());
    traits.visit_type_mut(&mut ty.clone());
    traits.0
}

/// Moves every token to `span`, so that an error about the whole points there.
pub fn locate(tokens: &impl ToTokens, span: Span) -> TokenStream {
    let relocate = |mut token: TokenTree| {
        token.set_span(token.span().located_at(span));
        token
    };
    tokens.to_token_stream().into_iter().map(relocate).collect()
}
