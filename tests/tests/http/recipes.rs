//! The manual's snippets that the suite runs.

use axum::http::{HeaderName, HeaderValue, Method, header};
use idem_diesel::{KEY_HEADER, Problem, REPLAYED_HEADER, Reply};
use tower_http::cors::CorsLayer;

pub fn stripe_format(problem: &Problem) -> Reply {
    // Stripe's clients know a misused key only under the status 400.
    let status = if problem.status() == 422 { 400 } else { problem.status() };
    let kind = if status < 500 { "idempotency_error" } else { "api_error" };
    let error = serde_json::json!({ "error": { "type": kind, "message": problem.detail() } });
    Reply::new(status, error.to_string()).header("content-type", "application/json")
}

pub fn cors_on_axum(shop: HeaderValue) -> CorsLayer {
    CorsLayer::new()
        .allow_origin(shop)
        .allow_methods([Method::POST])
        .allow_headers([header::AUTHORIZATION, header::CONTENT_TYPE, HeaderName::from_static(KEY_HEADER)])
        .expose_headers([header::RETRY_AFTER, HeaderName::from_static(REPLAYED_HEADER)])
}

pub fn cors_on_actix(shop: &str) -> actix_cors::Cors {
    actix_cors::Cors::default()
        .allowed_origin(shop)
        .allowed_methods(["POST"])
        .allowed_headers(["authorization", "content-type", KEY_HEADER])
        .expose_headers(["retry-after", REPLAYED_HEADER])
}

#[test]
fn the_manual_prints_each_of_these() {
    let manual = include_str!("../../../docs/http-production.md");
    let recipes: Vec<_> =
        include_str!("recipes.rs").split("\n\n").filter_map(|item| item.strip_prefix("pub ")).collect();
    assert_eq!(recipes.len(), 3);
    for recipe in recipes {
        assert!(manual.contains(recipe), "{recipe}");
    }
}
