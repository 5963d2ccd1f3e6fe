//! The failure of a relay's closure.

use std::fmt;
use std::time::Duration;

use idem_core::retry::MAX_RETRY_AFTER;

use crate::worker::jobs::error_text;

/// Why a relay's closure did not deliver a message. Up to 1,000 bytes of the reason are kept for operators, in clear.
///
/// ```
/// use std::time::Duration;
///
/// use idem_diesel::Undelivered;
///
/// fn from_status(status: u16, retry_after: Option<Duration>) -> Result<(), Undelivered> {
///     match status {
///         200..300 => Ok(()),
///         429 | 502..=504 => Err(Undelivered::unavailable(status).retry_after(retry_after)),
///         _ => Err(Undelivered::refused(status)),
///     }
/// }
/// # assert!(from_status(400, None).is_err());
/// ```
#[derive(Debug, Clone)]
pub struct Undelivered {
    pub(super) is_refused: bool,
    pub(super) reason: String,
    pub(super) retry_after: Option<Duration>,
}

impl Undelivered {
    /// The destination is away. If its other messages fail too, it pauses, and no attempt is counted. A message that keeps
    /// failing while others get through there counts as refused.
    pub fn unavailable(reason: impl fmt::Display) -> Self {
        Self {
            is_refused: false,
            reason: error_text(reason.to_string().replace('\0', " ")),
            retry_after: None,
        }
    }

    /// This message was not accepted. It is tried again after a pause, and parked after too many attempts. Only messages
    /// with its key wait for it.
    pub fn refused(reason: impl fmt::Display) -> Self {
        Self { is_refused: true, ..Self::unavailable(reason) }
    }

    /// Sets the least pause, as the destination's `Retry-After` asks, up to an hour. An unavailable destination pauses as a
    /// whole, and a refused message alone.
    #[must_use]
    pub fn retry_after(mut self, pause: impl Into<Option<Duration>>) -> Self {
        self.retry_after = pause.into().map(|pause| pause.min(MAX_RETRY_AFTER));
        self
    }
}

impl fmt::Display for Undelivered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause =
            if self.is_refused { "the message was refused" } else { "the destination is unavailable" };
        write!(f, "{cause}: {}", self.reason)
    }
}

impl std::error::Error for Undelivered {}

/// Escapes a reason to ASCII, which a text column accepts in any encoding.
pub(super) fn escape(reason: &str) -> String {
    reason
        .chars()
        .map(|char| if char.is_ascii() { char.into() } else { char.escape_unicode().to_string() })
        .collect()
}

pub(super) fn unescape(stored: &str) -> String {
    let mut parts = stored.split("\\u{");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| {
        let char = |(digits, rest)| Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, rest));
        match part.split_once('}').and_then(char).filter(|(char, _)| !char.is_ascii()) {
            Some((char, rest)) => format!("{text}{char}{rest}"),
            None => format!("{text}\\u{{{part}"),
        }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_reason_is_stored_in_ascii_and_reads_back() {
        for reason in ["", "can’t 🦀", "\\u{", "\\u{1b}\\u{zz}é"] {
            let stored = super::escape(reason);
            assert_eq!((stored.is_ascii(), &*super::unescape(&stored)), (true, reason));
        }
    }
}
