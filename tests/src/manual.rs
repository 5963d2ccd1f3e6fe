//! Compiles every snippet of the manual.

macro_rules! pages {
    ($($page:ident)*) => {$(
        #[doc = include_str!(concat!("../../docs/", stringify!($page), ".md"))]
        mod $page {}
    )*};
}

#[doc = include_str!("../../docs/http-production.md")]
mod http_production {}

pages!(adopting databases errors events format guarantees http keys operations options performance);

#[doc = include_str!("../../README.md")]
mod readme {}
