//! The manifest of a component, and what proves where it came from.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::signature::Signature;
use crate::{PublicKey, digest};

pub(crate) const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const WASM: &str = "application/wasm";
const WASM_CONFIG: &str = "application/vnd.wasm.config.v0+json";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Manifest {
    pub layers: Vec<Descriptor>,
    /// Only an image index has nested manifests.
    manifests: Vec<Descriptor>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Descriptor {
    pub media_type: String,
    pub digest: String,
    pub size: usize,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
}

/// A manifest and its signatures. It is kept beside the code, so that the check can be repeated with no registry.
#[derive(Serialize, Deserialize)]
pub struct Proof {
    pub(crate) manifest: String,
    pub(crate) signatures: Vec<Signature>,
}

impl Proof {
    pub fn manifest_digest(&self) -> String {
        digest(self.manifest.as_bytes())
    }

    pub fn code_digest(&self) -> Result<String> {
        Ok(self.layer()?.digest)
    }

    pub(crate) fn layer(&self) -> Result<Descriptor> {
        let manifest: Manifest = serde_json::from_str(&self.manifest).context("its manifest is malformed")?;
        ensure!(manifest.manifests.is_empty(), "it is an index of container images, not a WebAssembly component");
        match &manifest.layers.iter().filter(|layer| layer.media_type == WASM).collect::<Vec<_>>()[..] {
            [layer] => Ok((*layer).clone()),
            [] => bail!(
                "it is a container image or another artifact, not a WebAssembly component: no layer has the type {WASM}{}",
                manifest.layers.first().map_or(String::new(), |layer| format!(" (the first is {})", layer.media_type))
            ),
            several => bail!("it has {} layers of the type {WASM}, and a module is one", several.len()),
        }
    }

    /// Passes if one of the keys has signed this very manifest, or if there are no keys.
    pub fn verify(&self, keys: &[PublicKey]) -> Result<()> {
        let digest = self.manifest_digest();
        ensure!(keys.is_empty() || !self.signatures.is_empty(), "{digest} is not signed");
        let is_signed = |key: &PublicKey| self.signatures.iter().any(|signature| signature.proves(&digest, key));
        ensure!(keys.is_empty() || keys.iter().any(is_signed), "{digest} is not signed by any of the host's keys");
        Ok(())
    }
}

/// The config and the manifest. They hold no time, so one component always has one digest.
pub(crate) fn describe(wasm: &[u8], file_name: &str, imports: &[String], exports: &[String]) -> (String, String) {
    let descriptor =
        |media_type, bytes: &[u8]| json!({"mediaType": media_type, "digest": digest(bytes), "size": bytes.len()});
    let config = json!({
        "created": "1970-01-01T00:00:00Z",
        "architecture": "wasm",
        "os": "wasip2",
        "layerDigests": [digest(wasm)],
        "component": {"imports": imports, "exports": exports},
    })
    .to_string();
    let mut layer: Value = descriptor(WASM, wasm);
    layer["annotations"] = json!({"org.opencontainers.image.title": file_name});
    let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": descriptor(WASM_CONFIG, config.as_bytes()), "layers": [layer]});
    (config, manifest.to_string())
}
