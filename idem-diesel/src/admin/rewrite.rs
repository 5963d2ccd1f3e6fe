//! Decrypting a record's columns, and encrypting them again.

use idem_core::cause::{Cause, ErrorKind};
use idem_core::encryption::{Encryption, Place};
use idem_core::record::{self, VERSION};

use crate::keys::rows::RecordRow;

/// Decrypts the response and the request. `version` stays, as it still describes the fingerprint.
pub(crate) fn decrypt(row: &mut RecordRow, encryption: &Encryption) -> Result<(), Cause> {
    let address = &row.address();
    let kind = record::kind(row.version, &row.kind)?;
    let request = row.request.take();
    if record::holds_result(kind) {
        let place = Place::Response { address, kind, fingerprint: row.fingerprint.as_deref() };
        let response = encryption.decrypt(row.version, place, row.response.take().unwrap_or_default())?;
        row.response = Some(response).filter(|response| !response.is_empty());
    }
    let decrypt = |text| encryption.decrypt_text(row.version, Place::Request { address }, text);
    row.request = request.map(decrypt).transpose()?;
    Ok(())
}

/// Splits the column `request` into the canonical request, which has no line break, and the lines of a run's steps.
pub(crate) fn split_request(column: &str) -> (Option<&str>, &str) {
    let (request, steps) = column.split_once('\n').unwrap_or((column, ""));
    (Some(request).filter(|request| !request.is_empty()), steps)
}

/// Redoes a decrypted row's fingerprint with the current secret. Returns `false` if it must keep the old one.
pub(crate) fn renew_fingerprint(row: &mut RecordRow, encryption: &Encryption) -> bool {
    let Some(stored) = &row.fingerprint else { return true };
    let request = row.request.as_deref().and_then(|column| split_request(column).0);
    let renewed = encryption.renew_fingerprint(row.version, stored, &row.address(), request);
    renewed.map(|renewed| row.fingerprint = Some(renewed.into())).is_some()
}

/// The reverse of `decrypt`, with the current secret. `renew_fingerprint` must come first.
pub(crate) fn encrypt(row: &mut RecordRow, encryption: &Encryption) -> Result<(), Cause> {
    if row.version != VERSION && encryption.version() == VERSION {
        return Err(ErrorKind::SecretMissing.into());
    }
    let address = &row.address();
    let kind = record::kind(row.version, &row.kind)?;
    if record::holds_result(kind) {
        let place = Place::Response { address, kind, fingerprint: row.fingerprint.as_deref() };
        row.response = Some(encryption.encrypt(place, row.response.take().unwrap_or_default())?);
    }
    let encrypt = |text| encryption.encrypt_text(Place::Request { address }, text);
    row.request = row.request.take().map(encrypt).transpose()?;
    row.version = encryption.version();
    Ok(())
}
