//! Random values from the operating system.

use std::time::Duration;

use crate::cause::ErrorKind;

/// Random bytes.
pub fn bytes<const N: usize>() -> Result<[u8; N], ErrorKind> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|_| ErrorKind::NoRandomness)?;
    Ok(bytes)
}

/// A random number that is at least 1.
pub fn positive() -> Result<i64, ErrorKind> {
    Ok((i64::from_be_bytes(bytes()?) & i64::MAX).max(1))
}

/// 128 random bits, in hex.
pub fn nonce() -> Result<String, ErrorKind> {
    bytes::<16>().map(hex::encode)
}

/// Between half of the pause and all of it, so that callers who failed together do not retry together.
pub fn jitter(pause: Duration) -> Duration {
    let half = pause / 2;
    half + half / 1024 * (getrandom::u32().unwrap_or(0) % 1024)
}
