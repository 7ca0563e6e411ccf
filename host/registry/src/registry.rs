//! Pulling and pushing one reference.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::TryStreamExt;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::{Client, RegistryOperation};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use wasmfleet_clusters::{Egress, with_causes};

use crate::artifact::{self, Descriptor, MANIFEST, Manifest};
use crate::gate::Gate;
use crate::referrers::{self, Index, Referrer, SIGSTORE_BUNDLE};
use crate::signature::Signature;
use crate::{Credentials, Proof, PublicKey, Reference, digest};

/// Images are accepted too, so that the refusal can say what they are.
const MANIFEST_TYPES: [&str; 4] = [
    MANIFEST,
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
];
pub(crate) const USER_AGENT: &str = concat!("wasmfleet/", env!("CARGO_PKG_VERSION"));
pub(crate) const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// An upload gets a long timeout, since the client counts it as waiting for the answer.
const MAX_UPLOAD_TIME: Duration = Duration::from_secs(1800);
const MAX_SIGNATURE_BYTES: usize = 64 << 10;
const MAX_SIGNATURES: usize = 64;
const MAX_CAUSE_BYTES: usize = 400;

/// How registries may be reached.
#[derive(Clone, Default)]
pub struct Access {
    pub egress: Egress,
    /// `host:port` of those that speak plain HTTP.
    pub plain_http: Vec<String>,
    pub(crate) certificates: Vec<CertificateDer<'static>>,
}

impl Access {
    pub fn new(egress: Egress, plain_http: Vec<String>) -> Self {
        Self { egress, plain_http, certificates: Vec::new() }
    }

    /// Trusts these beside the system's roots.
    pub fn trust(&mut self, pem: &str) -> Result<()> {
        let certificates =
            CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>().unwrap_or_default();
        ensure!(!certificates.is_empty(), "it holds no certificate in PEM form");
        self.certificates.extend(certificates);
        Ok(())
    }

    pub(crate) fn allows_plain_http(&self, address: &str) -> bool {
        self.plain_http.iter().any(|allowed| allowed == address)
    }
}

/// The registry must be named, so that a slip does not lead to someone else's repository on Docker Hub.
pub fn parse_reference(text: &str) -> Result<Reference> {
    let bare = text.strip_prefix("oci://").unwrap_or(text);
    let names_registry = bare.split_once('/').is_some_and(|(host, _)| host.contains(['.', ':']) || host == "localhost");
    let reference = bare
        .parse::<Reference>()
        .ok()
        .filter(|reference| names_registry && reference.digest().is_none_or(|digest| digest.starts_with("sha256:")));
    reference.with_context(|| {
        format!("{text:?} is not of the form REGISTRY/REPOSITORY:TAG or REGISTRY/REPOSITORY@sha256:HEX")
    })
}

pub struct Registry {
    client: Client,
    reference: Reference,
    credentials: Credentials,
    /// The token that the registry's token service gave for the credentials, if it has such a service.
    token: Option<String>,
    access: Access,
    gate: Gate,
}

impl Registry {
    pub async fn to_pull(reference: &Reference, credentials: Credentials, access: &Access) -> Result<Self> {
        Self::open(reference, credentials, access, RegistryOperation::Pull, READ_TIMEOUT).await
    }

    pub async fn to_push(reference: &Reference, credentials: Credentials, access: &Access) -> Result<Self> {
        Self::open(reference, credentials, access, RegistryOperation::Push, MAX_UPLOAD_TIME).await
    }

    async fn open(
        reference: &Reference,
        credentials: Credentials,
        access: &Access,
        operation: RegistryOperation,
        timeout: Duration,
    ) -> Result<Self> {
        crate::use_ring();
        let gate = Gate::open(access).await?;
        let certificate = |der: &CertificateDer| Certificate { encoding: CertificateEncoding::Der, data: der.to_vec() };
        let config = ClientConfig {
            protocol: ClientProtocol::HttpsExcept(access.plain_http.clone()),
            extra_root_certificates: access.certificates.iter().map(certificate).collect(),
            use_monolithic_push: true,
            connect_timeout: Some(READ_TIMEOUT),
            read_timeout: Some(timeout),
            https_proxy: Some(gate.url.clone()),
            http_proxy: Some(gate.url.clone()),
            user_agent: USER_AGENT,
            ..Default::default()
        };
        // Building the client reads the system's roots, which blocks, and panics if there are none.
        let client = tokio::task::spawn_blocking(|| Client::try_from(config))
            .await
            .context("the system has no CA certificates")??;
        let mut registry =
            Self { client, reference: reference.clone(), credentials, token: None, access: access.clone(), gate };
        let token = registry.client.auth(reference, &registry.credentials, operation).await;
        registry.token = token.map_err(|error| registry.explain(error))?;
        Ok(registry)
    }

    /// Resolves the reference. What follows is about the digest that it had at this moment.
    pub async fn manifest(&self) -> Result<Proof> {
        let manifest = self.fetch_manifest(&self.reference).await?.context("the registry has no such tag or digest")?;
        let proof = Proof { manifest, signatures: Vec::new() };
        ensure!(
            self.reference.digest().is_none_or(|wanted| wanted == proof.manifest_digest()),
            "the registry's manifest has another digest"
        );
        proof.layer().map(|_| proof)
    }

    pub async fn code(&self, proof: &Proof, largest: usize) -> Result<Vec<u8>> {
        self.blob(&proof.layer()?, largest).await
    }

    /// A lookup that fails is an error and not a lack of signatures, unless one by these keys has been found anyway.
    pub async fn add_signatures(&self, proof: &mut Proof, keys: &[PublicKey]) -> Result<()> {
        let plain = self.add_plain_signatures(proof).await;
        let bundles = self.add_bundles(proof).await;
        if proof.verify(keys).is_ok() { Ok(()) } else { plain.and(bundles) }
    }

    async fn add_plain_signatures(&self, proof: &mut Proof) -> Result<()> {
        for layer in self.layers(&self.tag_for(&proof.manifest_digest(), ".sig")).await? {
            if let Some(signature) = layer.annotations.get("dev.cosignproject.cosign/signature") {
                proof.signatures.push(Signature::plain(&self.blob(&layer, MAX_SIGNATURE_BYTES).await?, signature));
            }
        }
        Ok(())
    }

    async fn add_bundles(&self, proof: &mut Proof) -> Result<()> {
        let mut referrers = self.referrers(&proof.manifest_digest()).await?;
        // Sorted and not filtered by type, which registries without the referrers API get wrong.
        referrers.sort_by_key(Referrer::is_bundle);
        for referrer in referrers.into_iter().rev().take(MAX_SIGNATURES) {
            let layers = self.layers(&self.reference.clone_with_digest(referrer.digest)).await?;
            if let Some(bundle) = layers.iter().find(|layer| layer.media_type.starts_with(SIGSTORE_BUNDLE)) {
                proof.signatures.extend(Signature::in_bundle(&self.blob(bundle, MAX_SIGNATURE_BYTES).await?));
            }
        }
        Ok(())
    }

    async fn referrers(&self, digest: &str) -> Result<Vec<Referrer>> {
        let credentials = self.token.clone().map_or_else(|| self.credentials.clone(), Credentials::Bearer);
        let subject = self.reference.clone_with_digest(digest.into());
        let listed = referrers::list(&subject, &credentials, &self.access, &self.gate).await;
        if let Some(referrers) = listed.map_err(|error| self.explain(error))? {
            return Ok(referrers);
        }
        let Some(index) = self.fetch_manifest(&self.tag_for(digest, "")).await? else { return Ok(Vec::new()) };
        Ok(serde_json::from_str::<Index>(&index).ok().context("its index of referrers is malformed")?.into_referrers())
    }

    /// The tag under which something about `digest` is kept.
    fn tag_for(&self, digest: &str, suffix: &str) -> Reference {
        let tag = format!("{}{suffix}", digest.replace(':', "-"));
        Reference::with_tag(self.reference.registry().into(), self.reference.repository().into(), tag)
    }

    /// Returns the manifest's digest.
    pub async fn push(&self, wasm: &[u8], file_name: &str, imports: &[String], exports: &[String]) -> Result<String> {
        let (config, manifest) = artifact::describe(wasm, file_name, imports, exports);
        for blob in [wasm, config.as_bytes()] {
            match self.client.push_blob(&self.reference, blob.to_vec(), &digest(blob)).await {
                // Some registries store it and do not say where.
                Err(OciDistributionError::RegistryNoLocationError)
                    if self.client.blob_exists(&self.reference, &digest(blob)).await.unwrap_or(false) => {}
                pushed => pushed.map(drop).map_err(|error| self.explain(error))?,
            }
        }
        let content_type = http::HeaderValue::from_static(MANIFEST);
        self.client
            .push_manifest_raw(&self.reference, manifest.clone(), content_type)
            .await
            .map_err(|error| self.explain(error))?;
        Ok(digest(manifest.as_bytes()))
    }

    /// The layers that are small enough to be signatures, the latest first.
    async fn layers(&self, reference: &Reference) -> Result<Vec<Descriptor>> {
        let manifest: Manifest =
            serde_json::from_str(&self.fetch_manifest(reference).await?.unwrap_or_default()).unwrap_or_default();
        Ok(manifest
            .layers
            .into_iter()
            .rev()
            .filter(|layer| layer.size <= MAX_SIGNATURE_BYTES)
            .take(MAX_SIGNATURES)
            .collect())
    }

    async fn fetch_manifest(&self, reference: &Reference) -> Result<Option<String>> {
        use OciErrorCode::{ManifestUnknown, NameUnknown, NotFound};
        match self.client.pull_manifest_raw(reference, &self.credentials, &MANIFEST_TYPES).await {
            Ok((bytes, _)) => Ok(Some(String::from_utf8(bytes.into()).context("its manifest is not text")?)),
            Err(OciDistributionError::ServerError { code: 404, .. }) => Ok(None),
            Err(OciDistributionError::RegistryError { envelope, .. })
                if envelope
                    .errors
                    .iter()
                    .any(|error| matches!(error.code, ManifestUnknown | NameUnknown | NotFound)) =>
            {
                Ok(None)
            }
            Err(error) => Err(self.explain(error)),
        }
    }

    async fn blob(&self, wanted: &Descriptor, largest: usize) -> Result<Vec<u8>> {
        let Descriptor { size, digest: expected, .. } = wanted;
        ensure!(*size <= largest, "it is too large: it has {size} bytes, and the limit is {largest}");
        self.gate.expect(*size);
        // The blob is pulled by its digest alone, so that no URL in the descriptor is followed.
        let mut stream = self
            .client
            .pull_blob_stream(&self.reference, expected.as_str())
            .await
            .map_err(|error| self.explain(error))?
            .stream;
        let mut bytes = Vec::new();
        while let Ok(Some(piece)) = stream.try_next().await {
            bytes.extend_from_slice(&piece);
            ensure!(bytes.len() <= *size, "the download is larger than the {size} bytes that its manifest states");
        }
        ensure!(bytes.len() == *size, "the download was truncated after {} of {size} bytes", bytes.len());
        ensure!(digest(&bytes) == *expected, "the download has the digest {}, and not {expected}", digest(&bytes));
        Ok(bytes)
    }

    fn explain(&self, error: OciDistributionError) -> anyhow::Error {
        let cause = match error {
            // The text is the token service's, and may repeat what it was sent.
            OciDistributionError::UnauthorizedError { .. }
            | OciDistributionError::ServerError { code: 401, .. }
            | OciDistributionError::AuthenticationFailure(_) => match self.credentials {
                Credentials::Anonymous => "the registry asks for credentials".into(),
                _ => "the registry refuses the credentials".into(),
            },
            OciDistributionError::RequestError(error) => {
                self.gate.take_failure().unwrap_or_else(|| with_causes(&error.without_url()))
            }
            OciDistributionError::GenericError(Some(cause)) => cause,
            other => with_causes(&other),
        };
        anyhow!("{}", &cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)])
    }
}
