//! Verifies a server by a CA bundle, which may also hold the server's own certificate.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme};
use tower::BoxError;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5280::{ANY_EXTENDED_KEY_USAGE, ID_KP_SERVER_AUTH};
use x509_cert::ext::pkix::ExtendedKeyUsage;

use super::{SUPPORTED_KEYS, is_p521, public_key};

#[derive(Debug)]
pub(super) struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    by_chain: Arc<WebPkiServerVerifier>,
}

impl Verifier {
    pub fn new(trusted: &[Vec<u8>], provider: Arc<CryptoProvider>) -> Result<Self, BoxError> {
        let trusted: Vec<_> = trusted.iter().cloned().map(CertificateDer::from).collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        Ok(Self { trusted, by_chain: WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider).build()? })
    }

    /// Names the cause if the chain needs a signature by a P-521 key.
    fn explain(&self, error: Error, intermediates: &[CertificateDer]) -> Error {
        use CertificateError::{
            UnsupportedSignatureAlgorithmContext, UnsupportedSignatureAlgorithmForPublicKeyContext,
        };
        let is_unsupported = matches!(
            error,
            Error::InvalidCertificate(
                UnsupportedSignatureAlgorithmContext { .. } | UnsupportedSignatureAlgorithmForPublicKeyContext { .. }
            )
        );
        if is_unsupported && self.trusted.iter().chain(intermediates).filter_map(public_key).any(|key| is_p521(&key)) {
            return p521_refusal("the server's CA");
        }
        error
    }
}

fn p521_refusal(owner: &str) -> Error {
    let cause: BoxError = format!("{owner} has a P-521 key, which is not supported; {SUPPORTED_KEYS}").into();
    Error::Other(OtherError(cause.into()))
}

/// A certificate that is itself trusted needs no issuer. All else is checked as for any other.
fn verify_pinned(der: &CertificateDer, name: &ServerName, now: UnixTime) -> Result<ServerCertVerified, Error> {
    let certificate = Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?;
    let fields = certificate.tbs_certificate();
    if now.as_secs() < fields.validity().not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now.as_secs() > fields.validity().not_after.to_unix_duration().as_secs() {
        return Err(CertificateError::Expired.into());
    }
    let usage = fields.get_extension::<ExtendedKeyUsage>().map_err(|_| CertificateError::BadEncoding)?;
    if let Some((_critical, ExtendedKeyUsage(purposes))) = usage
        && !purposes.contains(&ID_KP_SERVER_AUTH)
        && !purposes.contains(&ANY_EXTENDED_KEY_USAGE)
    {
        return Err(CertificateError::InvalidPurpose.into());
    }
    verify_server_name(&ParsedCertificate::try_from(der)?, name)?;
    Ok(ServerCertVerified::assertion())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if public_key(leaf).is_some_and(|key| is_p521(&key)) {
            return Err(p521_refusal("the server's certificate"));
        }
        let is_pinned = self.trusted.iter().any(|trusted| trusted.as_ref() == leaf.as_ref());
        match self.by_chain.verify_server_cert(leaf, intermediates, name, ocsp_response, now) {
            Err(_) if is_pinned => verify_pinned(leaf, name, now),
            verified => verified.map_err(|error| self.explain(error, intermediates)),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_chain.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_chain.verify_tls13_signature(message, certificate, signature)
    }

    /// P-521 is offered only to be refused by name. An API server would otherwise show its internal certificate.
    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        [self.by_chain.supported_verify_schemes(), vec![SignatureScheme::ECDSA_NISTP521_SHA512]].concat()
    }
}
