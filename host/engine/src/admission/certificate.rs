//! The webhook's certificate. It is in a Secret, so that every replica serves the same one.
//!
//! The host's own is self-signed. A new one is first only added to the CA bundle, and is served once every API server
//! has had time to load that bundle.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use wasmfleet_clusters::{Kind, ObjectKey, Reads, Target};

use crate::context::HostContext;

const ISSUED: &str = "wasmfleet.dev/issued";
const MAX_OVERLAP: Duration = Duration::from_secs(600);
const CLOCK_SKEW: Duration = Duration::from_secs(3600);
const RETRY: Duration = Duration::from_secs(2);
/// The wait is capped because a long timer can be wrong after the machine has slept.
const MAX_WAIT: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub(super) struct Certificate {
    pub tls: Arc<ServerConfig>,
    /// What the API server should trust, in PEM.
    pub bundle: Vec<u8>,
}

/// None until the first attempt has ended.
pub(super) type CurrentCertificate = watch::Receiver<Option<Result<Certificate, String>>>;

pub(super) async fn keep(
    host: Arc<HostContext>,
    server_name: String,
    current: watch::Sender<Option<Result<Certificate, String>>>,
) {
    let changed = Arc::new(Notify::new());
    let own =
        format!("wasmfleet-webhook-{}", &wasmfleet_sandbox::digest(server_name.as_bytes())["sha256:".len()..][..8]);
    let name = host.options.webhook.certificate_secret.as_ref().unwrap_or(&own);
    loop {
        let reads = Reads::notifying(&changed);
        let wait = match step(&host, name, &server_name, &reads).await {
            Ok((certificate, wait)) => {
                if let Some(certificate) = certificate {
                    current.send_replace(Some(Ok(certificate)));
                }
                wait
            }
            Err(error) => {
                let cause =
                    format!("the webhook's certificate, in the Secret {}/{name}: {error:#}", host.options.namespace);
                tracing::debug!(cause, "cannot bring the certificate up to date");
                // A certificate that works stays in use.
                if !matches!(*current.borrow(), Some(Ok(_))) {
                    current.send_replace(Some(Err(cause)));
                }
                RETRY
            }
        };
        let _timed_out = tokio::time::timeout(wait.min(MAX_WAIT), changed.notified()).await;
    }
}

/// Returns the certificate to serve (None if the Secret has just been written), and when to look again.
async fn step(
    host: &HostContext,
    name: &str,
    server_name: &str,
    reads: &Reads,
) -> Result<(Option<Certificate>, Duration)> {
    let cluster = host.clusters.local();
    let namespace = &host.options.namespace;
    let lifetime = host.options.webhook.certificate_lifetime;
    let found =
        cluster.read(&Kind::new("v1", "Secret"), Target::One(ObjectKey::new(Some(namespace), name)), reads).await?;
    let secret: Value = found.first().map_or(Ok(Value::Null), |secret| serde_json::from_str(&secret.to_json()))?;
    let pem =
        |key: &str| secret["data"][key].as_str().and_then(|encoded| STANDARD.decode(encoded).ok()).unwrap_or_default();
    let served = |pair: &str, trusted: Vec<u8>| {
        anyhow::Ok(Certificate {
            tls: tls(&pem(&format!("{pair}.crt")), &pem(&format!("{pair}.key")))?,
            bundle: trusted,
        })
    };
    if host.options.webhook.certificate_secret.is_some() {
        anyhow::ensure!(!secret.is_null(), "it does not exist");
        let trusted = if pem("ca.crt").is_empty() { pem("tls.crt") } else { pem("ca.crt") };
        return Ok((Some(served("tls", trusted)?), MAX_WAIT));
    }

    let issued =
        secret["metadata"]["annotations"][ISSUED].as_str().and_then(|time| humantime::parse_rfc3339(time).ok());
    let age = issued.map(|issued| issued.elapsed().unwrap_or_default());
    let renewal = lifetime * 2 / 3;
    let overlap = (lifetime / 6).min(MAX_OVERLAP);
    let both = [pem("tls.crt"), pem("previous.crt")].concat();
    let newest = served("tls", both.clone());
    match (age, served("previous", both), newest) {
        (Some(age), Ok(previous), Ok(_)) if age < overlap => return Ok((Some(previous), overlap - age)),
        (Some(age), _, Ok(newest)) if age < renewal => return Ok((Some(newest), renewal - age)),
        _ => {}
    }

    let (certificate, key) = issue(server_name, lifetime)?;
    let is_old_one_valid = age.is_some_and(|age| age + overlap < lifetime);
    let previous = |key: &str| if is_old_one_valid { &secret["data"][key] } else { &Value::Null };
    let data = json!({
        "tls.crt": STANDARD.encode(certificate),
        "tls.key": STANDARD.encode(key),
        "previous.crt": previous("tls.crt"),
        "previous.key": previous("tls.key"),
    });
    let annotations = json!({ISSUED: humantime::format_rfc3339_millis(SystemTime::now()).to_string()});
    let version = &secret["metadata"]["resourceVersion"];
    let next =
        json!({"metadata": {"name": name, "resourceVersion": version, "annotations": annotations}, "data": data});
    let secrets = cluster.objects("v1", "Secret", Some(namespace)).await?.unfenced();
    let written = match if secret.is_null() { secrets.create(&next).await } else { secrets.merge(name, &next).await } {
        Err(error) if error.code() == Some(404) && secret.is_null() => {
            cluster
                .objects("v1", "Namespace", None)
                .await?
                .unfenced()
                .create_if_absent(&json!({"metadata": {"name": namespace}}))
                .await?;
            secrets.create(&next).await
        }
        written => written,
    };
    match written {
        // Another replica was quicker, and the watch brings what it made.
        Err(error) if error.code() != Some(409) => Err(error.into()),
        _ => Ok((None, RETRY)),
    }
}

fn issue(server_name: &str, lifetime: Duration) -> Result<(String, String)> {
    let mut params = rcgen::CertificateParams::new([server_name.to_owned()])?;
    let key = rcgen::KeyPair::generate()?;
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::now().duration_since(UNIX_EPOCH)?;
    params.not_before = now - CLOCK_SKEW;
    params.not_after = now + lifetime;
    params
        .distinguished_name
        .push(rcgen::DnType::CommonName, format!("wasmfleet webhook {}", now.unix_timestamp_nanos()));
    Ok((params.self_signed(&key)?.pem(), key.serialize_pem()))
}

fn tls(chain: &[u8], key: &[u8]) -> Result<Arc<ServerConfig>> {
    let chain =
        CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>().ok().filter(|chain| !chain.is_empty());
    let (chain, key) =
        chain.zip(PrivateKeyDer::from_pem_slice(key).ok()).context("it has no tls.crt and tls.key in PEM form")?;
    #[allow(deprecated, reason = "ring is the provider that kube uses, and a second would add a C build")]
    let builder = ServerConfig::builder();
    Ok(Arc::new(builder.with_no_client_auth().with_single_cert(chain, key)?))
}
