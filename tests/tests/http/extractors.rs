//! A handler's own extractors, limits and rejections, when idem compares HTTP.

use std::io::Write;
use std::net::{Shutdown, TcpStream};

use crate::client::{Request, Sent};
use crate::service::Service;

cases! {
    an_upload_counts_by_its_parts_and_the_handler_reads_them,
    a_handler_reads_the_raw_body,
    rejections_are_those_of_a_handler_without_idem,
    a_body_that_is_read_ahead_has_a_limit,
    a_body_that_breaks_off_runs_nothing,
    other_attributes_stack_and_a_request_may_be_borrowed,
    task_locals_are_visible_in_the_body,
}

/// Each part is the end of its `Content-Disposition`, and its content.
fn upload(service: &Service, route: &str, content_type: &'static str, parts: &[(&str, &str)]) -> Request {
    let boundary = content_type.split_once('=').unwrap().1.trim_matches('"');
    let part = |(names, content): &(_, _)| {
        format!("--{boundary}\r\nContent-Disposition: form-data; {names}\r\n\r\n{content}\r\n")
    };
    let body: String = parts.iter().map(part).chain([format!("--{boundary}--\r\n")]).collect();
    service.post(route).key("k").content_type(content_type).body(body)
}

const MULTIPART: &str = "multipart/form-data; boundary=first";

fn an_upload_counts_by_its_parts_and_the_handler_reads_them(service: &Service) {
    let large = "x".repeat(1 << 20);
    let (note, file) = ((r#"name="note""#, "hi"), (r#"name="file"; filename="a.txt""#, &*large));
    let first = upload(service, "/upload", MULTIPART, &[note, file]).send();
    assert_eq!((first.gist(), first.body), ("201".into(), b"note:2 file:1048576".into()));
    for (parts, gist) in [
        ([file, ("name=note", "hi")], "201 replayed"),
        ([note, (file.0, "another")], "422 mismatch"),
        ([note, (r#"name="file"; filename="b.txt""#, file.1)], "422 mismatch"),
    ] {
        let retry = upload(service, "/upload", "multipart/form-data;boundary=\"Second\"", &parts);
        assert_eq!(retry.send().gist(), gist);
    }
    assert_eq!(service.tally(), (1, 1, 1));
}

fn a_handler_reads_the_raw_body(service: &Service) {
    for length in [0, 9, 1 << 20] {
        let body: Vec<u8> = (0..=255).cycle().take(length).collect();
        let request = service.post("/echo").key(length.to_string()).content_type("image/png");
        assert!(request.clone().body(&*body).send().body == body, "{length}");
        assert_eq!(request.body([&body[..], b"!"].concat()).send().gist(), "422 mismatch");
    }
}

fn rejections_are_those_of_a_handler_without_idem(service: &Service) {
    let padded = |length| format!(r#"{{"cents":1,"card":"{}"}}"#, "4".repeat(length));
    for (route, content_type, body, statuses) in [
        ("/refunds", "application/json", "{oops".into(), [400, 400]),
        ("/refunds", "text/plain", padded(4), [400, 415]),
        ("/refunds", "application/json", padded(2 << 20), [413, 413]),
        ("/strict", "application/json", "{oops".into(), [418, 418]),
        ("/strict", "application/json", padded(3 << 20), [418, 418]),
        ("/upload", MULTIPART, "--first\r\nunfinished".into(), [400, 400]),
    ] {
        let [with, without] = [route, &format!("/plain{route}")]
            .map(|route| service.post(route).key("k").content_type(content_type).body(&*body).send());
        assert!(statuses.contains(&with.status), "{route}: {}", with.status);
        assert_eq!(with, without, "{route}");
    }
    assert_eq!(service.count("effects"), 0);
    // This wrapper's own limit is above the framework's.
    assert_eq!(service.post("/strict").key("k").body(padded(5 << 19)).send().gist(), "201");
}

fn a_body_that_is_read_ahead_has_a_limit(service: &Service) {
    let parts = [("name=file", &*"x".repeat(17 << 20))];
    assert_eq!(
        (upload(service, "/upload", MULTIPART, &parts).send().status, service.tally()),
        (413, (0, 0, 0))
    );
    assert_eq!(upload(service, "/roomy/upload", MULTIPART, &parts).send().body, b"file:17825792");
}

fn a_body_that_breaks_off_runs_nothing(service: &Service) {
    let mut stream = TcpStream::connect(service.address).unwrap();
    stream
        .write_all(b"POST /echo HTTP/1.1\r\nHost: a\r\nIdempotency-Key: k\r\nContent-Length: 9\r\n\r\nhalf")
        .unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    // The server may take the client for gone, and not answer.
    assert!(Sent(stream).finish().is_none_or(|response| response.status == 400));
    assert_eq!((service.post("/echo").key("k").send().gist(), service.tally()), ("201".into(), (1, 1, 1)));
}

fn other_attributes_stack_and_a_request_may_be_borrowed(service: &Service) {
    for route in ["/stacked-header", "/stacked-state", "/borrowing"] {
        let gists = ["1", "1", "2"].map(|body| service.post(route).key("k").body(body).send().gist());
        assert_eq!(gists, ["201", "201 replayed", "422 mismatch"], "{route}");
    }
}

fn task_locals_are_visible_in_the_body(service: &Service) {
    assert_eq!(service.post("/traced").key("k").send().body, b"trace-1");
}

#[test]
fn on_axum_a_layers_limit_is_a_413_and_a_step_may_borrow_the_request() {
    idem_tests::timeout::within(idem_tests::timeout::CASE_TIMEOUT, || {
        let service = Service::start(crate::on_axum::serve);
        for route in ["refunds", "echo"] {
            // The layer itself refuses a body whose length it is told.
            let mut stream = TcpStream::connect(service.address).unwrap();
            let head = "Host: a\r\nConnection: close\r\nUser: 1\r\nIdempotency-Key: k\r\nContent-Type: application/json";
            let body = "Transfer-Encoding: chunked\r\n\r\n9\r\n123456789\r\n0\r\n\r\n";
            stream
                .write_all(format!("POST /limited/{route} HTTP/1.1\r\n{head}\r\n{body}").as_bytes())
                .unwrap();
            assert_eq!(Sent(stream).finish().unwrap().status, 413, "{route}");
        }
        assert_eq!(
            [(); 2].map(|()| service.post("/stepping").key("k").send().gist()),
            ["201", "201 replayed"]
        );
    });
}
