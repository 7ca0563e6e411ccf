//! TLS that takes the certificates which Go takes, where rustls alone is stricter about their form.

#[cfg(test)]
mod tests;
mod verifier;

use std::sync::Arc;

use kube::Config;
use kube::client::ConfigExt as _;
use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, SubjectPublicKeyInfoDer, alg_id};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tower::BoxError;
use webpki::{anchor_from_trusted_cert, spki_for_anchor};

use self::verifier::Verifier;
use super::bad;
use crate::Result;

const SUPPORTED_KEYS: &str = "use P-256, P-384, Ed25519, or RSA with 2048 to 4096 bits";

/// A client certificate with its key.
#[derive(Clone)]
pub(super) struct Identity(Arc<CertifiedKey>);

impl Identity {
    pub fn from_pem(certificate: &[u8], key: &[u8]) -> Result<Self> {
        let chain = certificates(certificate);
        let certified = chain.first().and_then(public_key);
        let certified = certified.ok_or_else(|| bad("the client certificate is not a certificate in PEM form"))?;
        if is_p521(&certified) {
            return Err(bad(format!(
                "the client certificate has a P-521 key, which is not supported; {SUPPORTED_KEYS}"
            )));
        }
        let key = PrivateKeyDer::from_pem_slice(key);
        let key = key.map_err(|_| bad("the client key is not an unencrypted private key in PEM form"))?;
        let key = provider().key_provider.load_private_key(key);
        let key =
            key.map_err(|_| bad(format!("the client key is of a kind that is not supported; {SUPPORTED_KEYS}")))?;
        // rustls would compare them too, but cannot parse a certificate of version 1.
        if key.public_key().is_some_and(|public| public != certified) {
            return Err(bad("the client key does not belong to the client certificate"));
        }
        Ok(Self(Arc::new(CertifiedKey::new(chain, key))))
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.0.cert == other.0.cert
    }
}

/// The certificates of a CA bundle. As in Go, a damaged one is skipped.
pub(super) fn authorities(pem: &[u8]) -> Result<Vec<Vec<u8>>> {
    let usable: Vec<_> =
        certificates(pem).iter().filter(|der| public_key(der).is_some()).map(|der| der.to_vec()).collect();
    if usable.is_empty() {
        return Err(bad("the CA is not a certificate in PEM form"));
    }
    Ok(usable)
}

pub(super) fn client_config(config: &Config, identity: Option<&Identity>) -> Result<ClientConfig, BoxError> {
    let mut tls = config.rustls_client_config()?;
    // For a Pod's CA, kube has installed a verifier that follows the file.
    if let (Some(trusted), None, false) = (&config.root_cert, &config.root_cert_file, config.accept_invalid_certs) {
        let verifier = Verifier::new(trusted, tls.crypto_provider().clone())?;
        tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    }
    if let Some(Identity(key)) = identity {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(key.clone()));
    }
    Ok(tls)
}

fn provider() -> CryptoProvider {
    #[allow(deprecated, reason = "ring is the provider that kube uses, and a second would add a C build")]
    rustls::crypto::ring::default_provider()
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).filter_map(Result::ok).collect()
}

/// webpki's parser for trust anchors is the one that also reads version 1.
fn public_key(certificate: &CertificateDer) -> Option<SubjectPublicKeyInfoDer<'static>> {
    anchor_from_trusted_cert(certificate).ok().map(|anchor| spki_for_anchor(&anchor))
}

fn is_p521(key: &SubjectPublicKeyInfoDer) -> bool {
    key.windows(alg_id::ECDSA_P521.len()).any(|part| *part == *alg_id::ECDSA_P521)
}
