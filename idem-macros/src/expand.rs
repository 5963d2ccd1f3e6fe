//! The stages of an expansion: parse, check, and then expand or fall back.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::Error;

use crate::function::Function;
use crate::options::Options;
use crate::plan::Framework;
use crate::{fallback, plain, valid, web};

pub fn attribute(options: TokenStream, item: &TokenStream, framework: Option<Framework>) -> TokenStream {
    let Ok(function) = syn::parse2::<Function>(item.clone()) else {
        let error = Error::new(Span::call_site(), "`#[idempotent]` goes on a function with a body")
            .into_compile_error();
        return quote!(#error #item);
    };
    let (options, parsed) = Options::parse(options);
    match parsed.and_then(|()| valid::plan(&options, &function, framework)) {
        Ok(plan) => {
            framework.map_or_else(|| plain::function(&plan), |framework| web::handler(&plan, framework))
        }
        Err(error) => fallback::expand(&options, &function, framework, &error),
    }
}
