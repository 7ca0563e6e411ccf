//! cosign's signatures with a key: a Sigstore bundle, or the older signed payload.

use anyhow::{Context, Result};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use webpki::RawPublicKeyEntity;

const STATEMENT: &str = "application/vnd.in-toto+json";
/// An attestation is made with the same key and in the same envelope, and is no approval to run anything.
const SIGNING_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
const SIGNED_PAYLOAD: &str = "cosign container image signature";

#[derive(Clone)]
pub struct PublicKey(SubjectPublicKeyInfoDer<'static>);

impl PublicKey {
    pub fn from_pem(pem: &str) -> Result<Self> {
        let key = SubjectPublicKeyInfoDer::from_pem_slice(pem.as_bytes())
            .ok()
            .filter(|key| RawPublicKeyEntity::try_from(key).is_ok());
        key.map(Self).context("it is not a public key in PEM form, such as cosign.pub")
    }

    fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        use webpki::ring::{
            ECDSA_P256_SHA256, ECDSA_P384_SHA256, ECDSA_P384_SHA384, ED25519, RSA_PKCS1_2048_8192_SHA256,
        };
        let algorithms = [ECDSA_P256_SHA256, ECDSA_P384_SHA384, ECDSA_P384_SHA256, RSA_PKCS1_2048_8192_SHA256, ED25519];
        RawPublicKeyEntity::try_from(&self.0).is_ok_and(|key| {
            algorithms.iter().any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
        })
    }
}

/// Payloads and signatures are in base64.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Signature {
    Envelope { payload: String, signature: String },
    Plain { payload: String, signature: String },
}

impl Signature {
    pub fn plain(payload: &[u8], signature: &str) -> Self {
        Self::Plain { payload: STANDARD.encode(payload), signature: signature.into() }
    }

    pub fn in_bundle(bundle: &[u8]) -> Vec<Self> {
        let envelope = &serde_json::from_slice::<Value>(bundle).unwrap_or_default()["dsseEnvelope"];
        let signed = |entry: &Value| {
            Some(Self::Envelope {
                payload: envelope["payload"].as_str()?.into(),
                signature: entry["sig"].as_str()?.into(),
            })
        };
        envelope["signatures"].as_array().into_iter().flatten().take(4).filter_map(signed).collect()
    }

    pub fn proves(&self, digest: &str, key: &PublicKey) -> bool {
        let (Self::Envelope { payload, signature } | Self::Plain { payload, signature }) = self;
        let (Ok(payload), Ok(signature)) = (STANDARD.decode(payload), STANDARD.decode(signature)) else { return false };
        let claim: Value = serde_json::from_slice(&payload).unwrap_or_default();
        match self {
            Self::Plain { .. } => {
                claim["critical"]["type"] == SIGNED_PAYLOAD
                    && claim["critical"]["image"]["docker-manifest-digest"] == digest
                    && key.has_signed(&payload, &signature)
            }
            Self::Envelope { .. } => {
                let mut subjects = claim["subject"].as_array().into_iter().flatten();
                let preamble = format!("DSSEv1 {} {STATEMENT} {} ", STATEMENT.len(), payload.len());
                claim["predicateType"] == SIGNING_PREDICATE
                    && subjects.any(|subject| subject["digest"]["sha256"] == digest.trim_start_matches("sha256:"))
                    && key.has_signed(&[preamble.as_bytes(), &payload].concat(), &signature)
            }
        }
    }
}
