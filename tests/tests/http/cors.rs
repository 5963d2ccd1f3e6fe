//! A page on another origin, in a real browser.

use crate::service::{Service, python};

cases! {
    a_page_on_another_origin_sends_its_key_and_reads_the_answers,
}

fn a_page_on_another_origin_sends_its_key_and_reads_the_answers(service: &Service) {
    let printed = python("cors.py", &[&service.address.port().to_string()]);
    // The last request goes to a route without the recipe.
    assert_eq!(printed, "201 null null\n201 true null\n422 null null\n503 null 1\nblocked\n");
    assert_eq!(service.tally(), (2, 1, 1));
}
