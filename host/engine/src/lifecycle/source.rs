//! Getting a revision's code, from the sources that the host's administrator accepts.

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use wasmfleet_registry::{Access, Credentials, Proof, Reference, Registry, parse_reference};
use wasmfleet_sandbox::{Guest, LARGEST_COMPONENT, LoadError};

use super::load_task::{LoadFailure, permanent, transient};
use super::stored_code::{download, upload};
use crate::api::{Pin, Record, RevisionSpec, SOURCE_UNAVAILABLE, Source};
use crate::context::{HostContext, SourcePolicy};

const PULL_FAILED: &str = "PullFailed";
const REFUSED: &str = "SourceRefused";
const STORED: &str = "stored";

fn check_stored(policy: &SourcePolicy) -> Result<()> {
    let is_named = policy.allowed.iter().any(|source| source == STORED);
    ensure!(
        is_named || policy.keys.is_empty(),
        "uploaded code is not signed, so this host needs --allow-source {STORED} to run it"
    );
    ensure!(
        is_named || policy.allowed.is_empty(),
        "this host accepts only these sources: {}",
        policy.allowed.join(", ")
    );
    Ok(())
}

/// Whole path segments are compared, so that `team` does not let `teammate` in.
fn check_repository(policy: &SourcePolicy, reference: &Reference) -> Result<()> {
    let name = format!("oci://{}/{}/", reference.registry(), reference.repository());
    let is_allowed =
        policy.allowed.iter().any(|source| name.starts_with(&format!("{}/", source.trim_end_matches('/'))));
    ensure!(
        is_allowed || policy.allowed.is_empty(),
        "this host accepts only these sources: {}",
        policy.allowed.join(", ")
    );
    Ok(())
}

/// What the host has already.
#[derive(Clone, Default)]
pub(super) struct Known {
    pub records: Vec<Record>,
    pub guests: Vec<Guest>,
}

impl Known {
    /// A tag is resolved once for each revision. A digest means the same in all.
    fn pin(&self, spec: &RevisionSpec, reference: &Reference) -> Option<&Pin> {
        let fits = |record: &&Record| {
            record.revision == *spec
                || record.oci.as_ref().is_some_and(|pin| Some(pin.manifest.as_str()) == reference.digest())
        };
        self.records.iter().filter(fits).find_map(|record| record.oci.as_ref())
    }

    fn guest(&self, digest: &str) -> Option<Guest> {
        self.guests.iter().find(|guest| guest.digest == digest).cloned()
    }
}

pub(super) async fn fetch(
    host: &HostContext,
    spec: &RevisionSpec,
    known: &Known,
) -> Result<(Guest, Option<Pin>), LoadFailure> {
    match &spec.source {
        Source::Builtin(name) => {
            let builtin = host.builtin(name).map_err(permanent("UnknownBuiltin"))?;
            match known.guest(builtin.digest) {
                Some(guest) => Ok((guest, None)),
                None => {
                    Ok((host.sandbox.load_as(builtin.digest.into(), builtin.wasm).await.map_err(not_loaded)?, None))
                }
            }
        }
        Source::Stored { digest } => {
            check_stored(&host.options.sources).map_err(permanent(REFUSED))?;
            Ok((stored(host, digest, known).await?, None))
        }
        Source::Oci { reference: text, pull_secret } => {
            let named = |error: anyhow::Error| error.context(format!("cannot use {text}"));
            let mut reference = parse_reference(text).map_err(permanent("InvalidSpec"))?;
            check_repository(&host.options.sources, &reference).map_err(named).map_err(permanent(REFUSED))?;
            if let Some(pin) = known.pin(spec, &reference) {
                match kept(host, pin, known).await {
                    Ok(guest) => return Ok((guest, Some(pin.clone()))),
                    Err(cause) => tracing::warn!(
                        reference = text,
                        cause = format!("{cause:#}"),
                        "the stored copy is of no use, so it is pulled again"
                    ),
                }
                reference = reference.clone_with_digest(pin.manifest.clone());
            }
            let (proof, wasm) =
                pull(host, &reference, pull_secret.as_deref()).await.map_err(named).map_err(transient(PULL_FAILED))?;
            let guest = compile(host, &wasm).await?;
            let keep = async {
                upload(host.clusters.local(), &wasm).await?;
                anyhow::Ok(Pin {
                    manifest: proof.manifest_digest(),
                    proof: upload(host.clusters.local(), &serde_json::to_vec(&proof)?).await?,
                })
            };
            Ok((
                guest,
                Some(keep.await.context("cannot keep the code in the cluster").map_err(transient(PULL_FAILED))?),
            ))
        }
    }
}

async fn stored(host: &HostContext, digest: &str, known: &Known) -> Result<Guest, LoadFailure> {
    match known.guest(digest) {
        Some(guest) => Ok(guest),
        None => {
            compile(host, &download(host.clusters.local(), digest).await.map_err(transient(SOURCE_UNAVAILABLE))?).await
        }
    }
}

/// The signature is checked again, since whoever can write a Module's status can name any stored code in it.
async fn kept(host: &HostContext, pin: &Pin, known: &Known) -> Result<Guest> {
    let proof: Proof = serde_json::from_slice(&download(host.clusters.local(), &pin.proof).await?)?;
    ensure!(proof.manifest_digest() == pin.manifest, "it is a copy of another manifest");
    proof.verify(&host.options.sources.keys)?;
    stored(host, &proof.code_digest()?, known).await.map_err(|failure| anyhow!(failure.message))
}

async fn pull(host: &HostContext, reference: &Reference, pull_secret: Option<&str>) -> Result<(Proof, Vec<u8>)> {
    let SourcePolicy { keys, registries, .. } = &host.options.sources;
    let logins = match pull_secret {
        Some(name) => credentials(host, name, reference)
            .await
            .with_context(|| format!("the pull Secret {}/{name}", host.options.namespace))?,
        None => vec![Credentials::Anonymous],
    };
    let (registry, mut proof) = resolve(reference, logins, registries).await?;
    if !keys.is_empty() {
        registry.add_signatures(&mut proof, keys).await.context("cannot look up its signatures")?;
    }
    proof.verify(keys)?;
    let wasm = registry.code(&proof, LARGEST_COMPONENT).await?;
    Ok((proof, wasm))
}

/// Tries each login in turn, as a kubelet does. If none works, the first one's failure is reported.
async fn resolve(reference: &Reference, logins: Vec<Credentials>, access: &Access) -> Result<(Registry, Proof)> {
    let mut first_failure = None;
    for login in logins {
        let attempt = async {
            let registry = Registry::to_pull(reference, login, access).await?;
            let proof = registry.manifest().await?;
            anyhow::Ok((registry, proof))
        };
        match attempt.await {
            Ok(resolved) => return Ok(resolved),
            Err(failure) => first_failure = first_failure.or(Some(failure)),
        }
    }
    Err(first_failure.context("there is no login to try")?)
}

async fn credentials(host: &HostContext, name: &str, reference: &Reference) -> Result<Vec<Credentials>> {
    let secrets = host.clusters.local().objects("v1", "Secret", Some(&host.options.namespace)).await?;
    let secret: Value = secrets.get(name).await?.context("it does not exist")?;
    let config = secret["data"][".dockerconfigjson"].as_str().or(secret["data"][".dockercfg"].as_str());
    let config = config.context("it has no key .dockerconfigjson")?;
    wasmfleet_registry::from_docker_config(&STANDARD.decode(config)?, reference)
}

async fn compile(host: &HostContext, wasm: &[u8]) -> Result<Guest, LoadFailure> {
    host.sandbox.load(wasm).await.map_err(not_loaded)
}

fn not_loaded(error: LoadError) -> LoadFailure {
    match error {
        LoadError::Compiler(_) => transient("CompilerFailed")(error.into()),
        LoadError::OutOfMemory(_) => permanent("CompilerFailed")(error.into()),
        _ => permanent("InvalidComponent")(anyhow!("the code cannot run: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_covers_the_repositories_below_it_and_no_lookalike() {
        let policy =
            SourcePolicy { allowed: vec!["oci://r.test/team".into(), "oci://all.test/".into()], ..Default::default() };
        let accepts = |reference: &str| check_repository(&policy, &parse_reference(reference).unwrap()).is_ok();
        assert!(["r.test/team:1", "r.test/team/m:1", "all.test/any/m:1"].map(accepts) == [true; 3]);
        assert!(["r.test/teammate:1", "r.test/m:1", "all.test.evil/m:1", "all.test:1/m:1"].map(accepts) == [false; 4]);
        assert!(check_stored(&policy).is_err() && check_stored(&SourcePolicy::default()).is_ok());
    }
}
