//! What the order service tells the stock service.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Event {
    pub order_id: i64,
    pub step: Step,
    pub item: String,
    pub quantity: i32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Placed,
    Failed,
}
