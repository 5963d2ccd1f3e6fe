//! Random values from the operating system.

use crate::cause::ErrorKind;

/// 128 random bits, in hex.
pub(crate) fn nonce() -> Result<String, ErrorKind> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|_| ErrorKind::NoRandomness)?;
    Ok(hex::encode(bytes))
}
