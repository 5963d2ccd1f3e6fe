//! Turns the manual's pages into modules for rustdoc, where a link to `steps.md` would lead nowhere.

use proc_macro2::TokenStream;
use quote::quote;
use syn::Ident;

/// The module `name`, with `docs/<name>.md` of the calling crate as its documentation.
pub(crate) fn page(name: TokenStream) -> syn::Result<TokenStream> {
    let name: Ident = syn::parse2(name)?;
    let folder = std::env::var("CARGO_MANIFEST_DIR").unwrap_or_default();
    let path = format!("{folder}/docs/{}.md", name.to_string().replace('_', "-"));
    let text = std::fs::read_to_string(&path)
        .map_err(|error| syn::Error::new(name.span(), format!("{path}: {error}")))?;
    let text = with_rustdoc_links(&text);
    Ok(quote!(#[doc = #text] pub mod #name {}))
}

/// Points links to pages at their modules. Other files are not in rustdoc, so a link to one becomes its path.
fn with_rustdoc_links(mut rest: &str) -> String {
    let mut text = String::new();
    while let Some((before, after)) = rest.split_once("](")
        && let Some((start, label)) = before.rsplit_once('[')
        && let Some((target, after)) = after.split_once(')')
    {
        let link = if target.starts_with('#') || target.starts_with("https://") {
            format!("[{label}]({target})")
        } else if let Some(path) = target.strip_prefix("../") {
            format!("{label} (`{path}`)")
        } else if let Some((page, anchor)) = target.split_once(".md") {
            format!("[{label}](../{}/index.html{anchor})", page.replace('-', "_"))
        } else {
            format!("{label} (`docs/{target}`)")
        };
        text.extend([start.trim_end_matches('!'), &link]);
        rest = after;
    }
    text + rest
}

#[cfg(test)]
mod tests {
    use super::with_rustdoc_links;

    #[test]
    fn each_kind_of_link_leads_somewhere() {
        for (link, expected) in [
            ("[CORS](http-production.md#cors)", "[CORS](../http_production/index.html#cors)"),
            ("[below](#digests)", "[below](#digests)"),
            ("[Diesel](https://diesel.rs)", "[Diesel](https://diesel.rs)"),
            ("[its page](../examples/payments/README.md)", "its page (`examples/payments/README.md`)"),
            ("![A chart](performance.svg)", "A chart (`docs/performance.svg`)"),
        ] {
            assert_eq!(
                with_rustdoc_links(&format!("a[0]: {link} (once)")),
                format!("a[0]: {expected} (once)")
            );
        }
    }
}
