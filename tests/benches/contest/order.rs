//! The work that every contender does: take a payment, and answer with a receipt.

use serde::{Deserialize, Serialize};

/// All have four digits, so that they sort alike as numbers and as text.
pub const ACCOUNTS: std::ops::Range<i64> = 1000..2000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    /// The scope of the key.
    pub account: i64,
    pub key: String,
    pub payment: Payment,
}

/// The request, which is fingerprinted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Payment {
    pub cents: i64,
    pub memo: String,
}

/// The response, which is stored.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub id: i64,
    pub cents: i64,
    pub memo: String,
}

impl Order {
    /// Its key is random, as a UUID is, and so lands anywhere in the index.
    pub fn fresh() -> Self {
        Self {
            account: fastrand::i64(ACCOUNTS),
            key: format!("{:016x}{:016x}", fastrand::i64(0..), fastrand::u64(..)),
            payment: Payment { cents: 500, memo: "Two tickets for the evening show".into() },
        }
    }

    /// The same length gives the same memo, which hardly compresses.
    pub fn with_memo(mut self, length: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(0);
        self.payment.memo = (0..length).map(|_| random.alphanumeric()).collect();
        self
    }
}

impl Payment {
    pub fn receipt(self, id: i64) -> Receipt {
        Receipt { id, cents: self.cents, memo: self.memo }
    }
}
