//! An `Outcome` as the response of a plain handler.

use actix_web::Responder;
use axum::response::IntoResponse;
use idem_diesel::Outcome::{Executed, Replayed};
use idem_diesel::REPLAYED_HEADER;

#[test]
fn an_outcome_is_its_values_response_and_marks_a_replay() {
    for (outcome, mark) in [(Executed(7), None), (Replayed(7), Some(&b"true"[..]))] {
        let response =
            outcome.map(|value| (axum::http::StatusCode::CREATED, axum::Json(value))).into_response();
        let marked = response.headers().get(REPLAYED_HEADER).map(axum::http::HeaderValue::as_bytes);
        assert_eq!((response.status().as_u16(), marked), (201, mark));
        assert_eq!(&pollster::block_on(axum::body::to_bytes(response.into_body(), 9)).unwrap()[..], b"7");

        let request = actix_web::test::TestRequest::default().to_http_request();
        let response = outcome.map(actix_web::web::Json).respond_to(&request);
        assert_eq!(
            response.headers().get(REPLAYED_HEADER).map(actix_web::http::header::HeaderValue::as_bytes),
            mark
        );
        assert_eq!(response.headers().get("content-type").unwrap(), "application/json");
    }
}
