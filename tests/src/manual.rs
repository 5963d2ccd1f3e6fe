//! Compiles every snippet of the manual.

macro_rules! pages {
    ($($page:ident)*) => {$(
        #[doc = include_str!(concat!("../../docs/", stringify!($page), ".md"))]
        mod $page {}
    )*};
}

#[doc = include_str!("../../docs/http-production.md")]
mod http_production {}

pages!(adopting caching databases duplicates errors events format guarantees http keys operations options outbox);
pages!(performance security steps);

#[doc = include_str!("../../README.md")]
mod readme {}
