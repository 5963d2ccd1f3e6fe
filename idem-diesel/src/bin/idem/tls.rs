//! TLS, with as much checking of the server as libpq's `sslmode` asks for.

use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

/// rustls prefers aws-lc for its post-quantum algorithms, but that is a large C library to build.
#[allow(deprecated)]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// `identity` has the paths of the client's certificate and of its key.
pub fn config(mode: &str, roots: Option<&str>, identity: Option<(String, String)>) -> Result<ClientConfig> {
    let checks_issuer = mode.starts_with("verify") || mode != "disable" && roots.is_some();
    let verifier = Verifier {
        roots: checks_issuer.then(|| read_roots(roots)).transpose()?,
        checks_name: mode == "verify-full",
        algorithms: provider().signature_verification_algorithms,
    };
    let builder =
        ClientConfig::builder_with_provider(Arc::new(provider())).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some((certificate, key)) = identity else { return Ok(builder.with_no_client_auth()) };
    let key = PrivateKeyDer::from_pem_file(key).ok().context("sslkey names no file with a private key")?;
    Ok(builder.with_client_auth_cert(read_certificates(&certificate).context("sslcert")?, key)?)
}

fn read_certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    Ok(CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?)
}

fn read_roots(path: Option<&str>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match path {
        None | Some("system") => rustls_native_certs::load_native_certs().certs,
        Some(path) => read_certificates(path).context("sslrootcert")?,
    });
    Ok(roots)
}

/// Citus makes itself a certificate of version 1, which rustls reads only as an authority's.
fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, rustls::Error> {
    if let Ok(parsed) = ParsedCertificate::try_from(certificate) {
        return Ok(parsed.subject_public_key_info());
    }
    let mut read = RootCertStore::empty();
    read.add(certificate.clone())?;
    let key: Vec<u8> = read.roots.iter().flat_map(|root| root.subject_public_key_info.to_vec()).collect();
    // An authority's key lacks the header of its sequence: a tag, and the length in as few bytes as it takes.
    let header = match key.len().to_be_bytes() {
        [.., 0, low @ ..0x80] => vec![0x30, low],
        [.., 0, low] => vec![0x30, 0x81, low],
        [.., high, low] => vec![0x30, 0x82, high, low],
    };
    Ok([header, key].concat().into())
}

/// Checks as much of the server's certificate as `sslmode` asks for. rustls's own verifier always checks all.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(end_entity)?;
            verify_server_cert_signed_by_trust_anchor(
                &certificate,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            if self.checks_name {
                verify_server_name(&certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
