//! Keeps work in the call when the body hands it to another thread or task, and waits for it.
//!
//! ```text
//! web::block(move || insert(&pool)).await
//! ```
//! becomes
//! ```text
//! web::block(idem_diesel::in_current_call(move || insert(&pool))).await
//! ```
//! Work that the body leaves behind may outlive the call, so it stays outside, and gets a warning.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::{quote, quote_spanned};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{Expr, Token};

use crate::syntax::{arguments, is_punct, locate, mentions, ungroup};

/// `krate` is the path of `idem_diesel`. `is_in_transaction` is false for a body that runs between commits, as with steps.
pub fn kept_in_call(body: TokenStream, krate: &TokenStream, is_in_transaction: bool) -> TokenStream {
    rewrite(body, krate, "", is_in_transaction)
}

/// `around` is the enclosing `drop`, `scope`, `join` or `try_join`, if any, which tells whether the work is waited for.
fn rewrite(code: TokenStream, krate: &TokenStream, around: &str, is_in_transaction: bool) -> TokenStream {
    let tokens: Vec<_> = code.into_iter().collect();
    let rewritten = tokens.iter().enumerate().map(|(at, token)| {
        let TokenTree::Group(group) = token else { return token.clone() };
        let site = Site { before: &tokens[..at], after: &tokens[at + 1..], around };
        let callee = site.word_before(1 + usize::from(site.is_punct_before(1, '!')));
        let inside = match &*callee {
            "drop" | "scope" | "join" | "try_join" => &callee,
            _ if around == "scope" => around,
            _ => "",
        };
        let work = arguments(Some(token)).and_then(|argument| site.work(argument));
        let is_detached = work.is_some() && site.is_detached();
        let stays_in_transaction = is_in_transaction && !is_detached && callee != "after_commit";
        let mut content = rewrite(group.stream(), krate, inside, stays_in_transaction);
        let span = group.span();
        let krate = locate(krate, span);
        match work.filter(|_| site.is_waited_for()) {
            Some(Work::Closure) => content = quote_spanned!(span=> #krate::in_current_call(#content)),
            Some(Work::Future) => {
                content = quote_spanned!(span=> #krate::__private::future_in_current_call(#content));
            }
            None if is_detached && is_in_transaction => {
                content = with_warning(content, &krate, &tokens[at - 1]);
            }
            None => {}
        }
        let mut rewritten = Group::new(group.delimiter(), content);
        rewritten.set_span(group.span());
        rewritten.into()
    });
    rewritten.collect()
}

/// The argument, after a statement that the compiler warns of at the function's name.
fn with_warning(argument: TokenStream, krate: &TokenStream, function: &TokenTree) -> TokenStream {
    let mut argument: Vec<_> = argument.into_iter().collect();
    argument.pop_if(|last| is_punct(Some(last), ','));
    let warning = quote_spanned!(function.span()=> use #krate::__private::spawns_before_commit; spawns_before_commit(););
    quote!({ #warning #(#argument)* })
}

enum Work {
    Closure,
    Future,
}

/// The tokens around a call's arguments.
struct Site<'a> {
    before: &'a [TokenTree],
    after: &'a [TokenTree],
    around: &'a str,
}

impl Site<'_> {
    /// The kind of work, if this call hands its argument to another thread or task. Other functions may share these names,
    /// so the argument must be a literal closure or async block, or the function's path must be a known one.
    fn work(&self, argument: &Group) -> Option<Work> {
        let name = self.word_before(1);
        if !["block", "spawn_blocking", "spawn"].contains(&&*name) || self.word_before(2) == "fn" {
            return None;
        }
        let list = Punctuated::<Expr, Token![,]>::parse_terminated.parse2(argument.stream()).ok()?;
        let module = if self.is_punct_before(2, ':') { self.word_before(4) } else { String::new() };
        let is_bare = module.is_empty() && !self.is_punct_before(2, '.');
        let work = match (ungroup(list.first().filter(|_| list.len() == 1)?), &*name, &*module) {
            (Expr::Closure(closure), ..) if !closure.inputs.is_empty() || closure.asyncness.is_some() => {
                return None;
            }
            (Expr::Closure(_), "block", _) if is_bare => Work::Closure,
            (Expr::Closure(_), "spawn_blocking" | "spawn", _) | (_, "block", "web") => Work::Closure,
            (_, "spawn_blocking", _) if is_bare || module == "task" => Work::Closure,
            (Expr::Async(_), "spawn", _) | (_, "spawn", "tokio" | "task" | "rt") => Work::Future,
            _ => return None,
        };
        Some(work)
    }

    /// Blocking work counts as waited for unless it is discarded, and a `spawn` only if it is joined.
    fn is_waited_for(&self) -> bool {
        if self.word_before(1) == "spawn" { self.is_joined() } else { !self.is_discarded() }
    }

    /// Whether nothing waits for the work. Methods do not count, as a `JoinSet` or the like keeps the handle.
    fn is_detached(&self) -> bool {
        self.is_discarded() && !self.is_waited_for() && !self.is_punct_before(2, '.')
    }

    fn is_joined(&self) -> bool {
        let handle = self.variable().filter(|_| is_punct(self.after.first(), ';'));
        ["scope", "join", "try_join"].contains(&self.around)
            || waits(self.after)
            || handle.is_some_and(|handle| joins(self.after, &handle))
    }

    fn is_discarded(&self) -> bool {
        let is_statement = self.statement().iter().all(|token| match token {
            TokenTree::Ident(word) => word != "return",
            TokenTree::Group(_) => true,
            other => is_punct(Some(other), ':') || is_punct(Some(other), '.'),
        });
        let is_unused = is_statement || self.variable().is_some_and(|name| name.starts_with('_'));
        (is_unused && is_punct(self.after.first(), ';')) || (self.around == "drop" && self.after.is_empty())
    }

    /// The start of the statement, up to the arguments.
    fn statement(&self) -> &[TokenTree] {
        let is_end = |token: &TokenTree| {
            is_punct(Some(token), ';')
                || matches!(token, TokenTree::Group(block) if block.delimiter() == Delimiter::Brace)
        };
        self.before.rsplit(is_end).next().unwrap_or_default()
    }

    /// `handle` in `let handle = ..`.
    fn variable(&self) -> Option<String> {
        let statement = self.statement();
        let equals = statement.iter().position(|token| is_punct(Some(token), '='))?;
        statement[..equals].iter().map(ToString::to_string).find(|word| word != "let" && word != "mut")
    }

    fn word_before(&self, distance: usize) -> String {
        match self.before.iter().rev().nth(distance - 1) {
            Some(TokenTree::Ident(word)) => word.to_string(),
            _ => String::new(),
        }
    }

    fn is_punct_before(&self, distance: usize, symbol: char) -> bool {
        is_punct(self.before.iter().rev().nth(distance - 1), symbol)
    }
}

/// Whether the code starts with `.await` or `.join`.
fn waits(code: &[TokenTree]) -> bool {
    is_punct(code.first(), '.')
        && matches!(code.get(1), Some(TokenTree::Ident(word)) if word == "await" || word == "join")
}

/// Whether the code waits for the handle with this name.
fn joins(code: &[TokenTree], handle: &str) -> bool {
    code.iter().enumerate().any(|(at, token)| match token {
        TokenTree::Ident(word) if word == "join" || word == "try_join" => {
            code[at + 1..].iter().take(2).any(|list| mentions(list, handle))
        }
        TokenTree::Ident(word) => word == handle && waits(&code[at + 1..]),
        TokenTree::Group(group) => joins(&group.stream().into_iter().collect::<Vec<_>>(), handle),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    fn count(body: &str, added: &str) -> usize {
        let rewritten = super::kept_in_call(body.parse().unwrap(), &quote::quote!(idem), true);
        rewritten.to_string().matches(added).count()
    }

    fn wrappers(body: &str) -> usize {
        count(body, "in_current_call")
    }

    #[test]
    fn only_work_that_is_left_behind_before_the_commit_gets_a_warning() {
        for (body, warnings) in [
            ("tokio::spawn(async move { tokio::spawn(mail()); },);", 1),
            ("let _ = actix_web::rt::spawn(mail());", 1),
            ("drop(thread::spawn(|| mail()))", 1),
            ("if a { spawn_blocking(|| mail()); }", 1),
            ("after_commit(|| { if a { tokio::spawn(mail()); } });", 0),
            ("tokio::spawn(mail()).await;", 0),
            ("tasks.push(tokio::spawn(mail()));", 0),
            ("set.spawn(async { mail().await });", 0),
        ] {
            assert_eq!(count(body, ":: spawns_before_commit"), warnings, "{body}");
        }
    }

    #[test]
    fn work_that_the_body_waits_for_stays_in_the_call() {
        for body in [
            "web::block(move || insert(&pool)).await??;",
            "actix_web::web::block(work).await",
            "block(move || -> Result<A, B> { insert() },).await",
            "tokio::task::spawn_blocking(|| insert()).await",
            "let running = spawn_blocking(work); running.await",
            "timeout(limit, runtime.spawn_blocking(|| insert())).await",
            "all.push(spawn_blocking(|| insert()));",
            "if a { return spawn_blocking(|| insert()); }",
            "tokio::spawn(async move { insert().await }).await",
            "tokio::spawn(repository.insert()).await",
            "let mut task = tokio::spawn(async { insert().await }); if a { task.await?; }",
            "let task = tokio::spawn(insert()); try_join!(task, other)",
            "join!(tokio::spawn(insert()), other)",
            "thread::spawn(move || insert()).join()",
            "thread::scope(|scope| { scope.spawn(|| insert()); })",
        ] {
            assert_eq!(wrappers(body), 1, "{body}");
        }
    }

    #[test]
    fn detached_work_and_other_functions_are_left_alone() {
        for body in [
            "if a {} tokio::task::spawn_blocking(|| audit());",
            "Handle::current().spawn_blocking(|| audit());",
            "let _ = spawn_blocking(|| audit());",
            "_ = spawn_blocking(|| audit());",
            "let _handle = spawn_blocking(|| audit());",
            "drop(spawn_blocking(|| audit()))",
            "tokio::spawn(async { web_hook().await });",
            "let task = tokio::spawn(mail()); tasks.push(task);",
            "thread::spawn(|| mail());",
            "conn.spawn_blocking(|conn| insert(conn)).await",
            "users.block(id).await",
            "block(id).await",
            "fn spawn_blocking(work) {}",
            "command.spawn().await",
            "actors.spawn(actor).await",
        ] {
            assert_eq!(wrappers(body), 0, "{body}");
        }
    }
}
