//! Asking the host that runs a Module.

use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use wasmfleet_clusters::{Cluster, Error, Objects};
use wasmfleet_engine::api::{API_VERSION, Explanation, INQUIRY_KIND, InquirySpec, InquiryStatus};

use crate::{api, modules};

const TIMEOUT: Duration = Duration::from_secs(20);

pub async fn ask<T: DeserializeOwned>(cluster: &Arc<Cluster>, spec: InquirySpec) -> Result<T> {
    // A failure to read is ignored, since a user who may create Inquiries might not be allowed to read Modules.
    let modules = modules::api(cluster).await?;
    if let Ok(None) = modules.get::<Value>(&spec.module).await {
        bail!("there is no Module {}{}", spec.module, api::similar(&modules, &spec.module).await);
    }
    let inquiries = cluster.objects(API_VERSION, INQUIRY_KIND, None).await?;
    let mut gzip = Vec::new();
    for part in 0.. {
        let status = ask_for_part(&inquiries, &InquirySpec { part, ..spec.clone() }).await?;
        if let Some(error) = status.error {
            bail!(error);
        }
        STANDARD.decode_vec(status.gzip, &mut gzip)?;
        if part + 1 >= status.parts {
            break;
        }
    }
    let mut json = Vec::new();
    flate2::read::GzDecoder::new(&gzip[..])
        .take(1 << 30)
        .read_to_end(&mut json)
        .context("the host's answer is damaged")?;
    Ok(serde_json::from_slice(&json)?)
}

async fn ask_for_part(inquiries: &Objects, spec: &InquirySpec) -> Result<InquiryStatus> {
    let needs_rbac = |error: Error| match error.code() {
        Some(403) => {
            anyhow::Error::from(error).context("this needs the verbs create, get and delete on inquiries.wasmfleet.dev")
        }
        _ => error.into(),
    };
    let created =
        inquiries.create(&json!({"metadata": {"generateName": "ask-"}, "spec": spec})).await.map_err(needs_rbac)?;
    let name = created["metadata"]["name"].as_str().unwrap_or_default();
    let began = Instant::now();
    let answer = async {
        loop {
            let mut inquiry: Value =
                inquiries.get(name).await.map_err(needs_rbac)?.context("someone deleted the Inquiry")?;
            if inquiry["status"].is_object() {
                return Ok(serde_json::from_value(inquiry["status"].take())?);
            }
            ensure!(
                began.elapsed() < TIMEOUT,
                "no host answers for {}; is one running it, and may it watch inquiries.wasmfleet.dev?",
                spec.module
            );
            tokio::time::sleep(Duration::from_millis(20).max(began.elapsed() / 10)).await;
        }
    };
    let answer = answer.await;
    let _or_else_the_host_will = inquiries.delete(&json!({"name": name})).await;
    answer
}

/// Fails if the host knows nothing of the spec's key.
pub async fn explain(cluster: &Arc<Cluster>, spec: InquirySpec) -> Result<Explanation> {
    let (module, key) = (spec.module.clone(), spec.key.clone().unwrap_or_default());
    let explanation: Explanation = ask(cluster, spec).await?;
    ensure!(
        !explanation.calls.is_empty() || !explanation.waiting.is_empty(),
        "{module} has no key {key}, and no recent reconcile for one; is the object there, and does a controller select it?"
    );
    Ok(explanation)
}
