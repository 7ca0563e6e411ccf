//! Answers the Inquiries about the Modules that this host runs.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Notify;
use wasmfleet_clusters::{Kind, Mutation, Object, Reads, Selector, Target, Write};

use super::explanation::explain;
use crate::api::{API_VERSION, INQUIRY_KIND, InquirySpec, InquiryStatus};
use crate::context::HostContext;
use crate::context::ModuleContext;
use crate::util::gzip::compressed;

/// The size of one part of an answer, which in base64 stays within what etcd takes.
const PART_BYTES: usize = 768 << 10;
/// An older Inquiry is deleted, since nobody waits for its answer any more.
const MAX_AGE: Duration = Duration::from_secs(120);
const RECHECK: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct Inquiry {
    metadata: Value,
    spec: InquirySpec,
    status: Option<InquiryStatus>,
}

pub(crate) async fn answer_inquiries(host: Arc<HostContext>) {
    let changed = Arc::new(Notify::new());
    let kind = Kind::new(API_VERSION, INQUIRY_KIND);
    loop {
        let reads = Reads::notifying(&changed);
        let all = Target::Many { namespace: None, selector: Selector::default() };
        let inquiries = host.clusters.local().read(&kind, all, &reads).await;
        for inquiry in inquiries.as_deref().unwrap_or_default() {
            if host.is_leading()
                && let Err(cause) = attend(&host, inquiry).await
            {
                tracing::warn!(inquiry = inquiry.key.name(), cause = format!("{cause:#}"), "cannot answer an Inquiry");
            }
        }
        tokio::select! {
            () = changed.notified() => {}
            () = tokio::time::sleep(RECHECK), if !inquiries.as_ref().is_ok_and(Vec::is_empty) => {}
        }
    }
}

async fn attend(host: &HostContext, object: &Object) -> Result<()> {
    let Inquiry { metadata, spec, status } = serde_json::from_str(&object.to_json())?;
    let inquiries = host.clusters.local().objects(API_VERSION, INQUIRY_KIND, None).await?;
    let created = humantime::parse_rfc3339(metadata["creationTimestamp"].as_str().unwrap_or_default())?;
    if created.elapsed().is_ok_and(|age| age > MAX_AGE) {
        return Ok(inquiries.delete(&json!({"name": metadata["name"], "uid": metadata["uid"]})).await?);
    }
    let module = host.running.lock().get(&spec.module).and_then(Weak::upgrade);
    let (Some(module), None) = (module, status) else { return Ok(()) };
    let status = tokio::task::spawn_blocking(move || answer(&module, &spec)).await?;
    let status =
        status.unwrap_or_else(|error| InquiryStatus { error: Some(format!("{error:#}")), ..Default::default() });
    let patch = inquiries.write(Some(object.key.name()), Mutation::MergePatch(json!({"status": status}).to_string()));
    match inquiries.send(Write { subresource: Some("status".into()), ..patch }).await {
        Err(error) if error.code() != Some(404) => Err(error.into()),
        _ => Ok(()),
    }
}

fn answer(
    module: &ModuleContext,
    InquirySpec { module: name, key, show_secrets, recording, part }: &InquirySpec,
) -> Result<InquiryStatus> {
    ensure!(
        !show_secrets || module.history.terms().is_some_and(|terms| terms.show_secrets),
        "the Module {name} does not allow it: set spec.recording.showSecrets"
    );
    let gzip = match (key, recording) {
        (Some(key), _) => compressed(&explain(module, key, *show_secrets))?.into(),
        (None, Some(id)) => {
            module.history.recording(id).with_context(|| format!("the host no longer has the recording {id}"))?
        }
        (None, None) => compressed(&module.history.entries())?.into(),
    };
    let bytes = gzip.chunks(PART_BYTES).nth(*part).context("the answer has no such part")?;
    Ok(InquiryStatus { error: None, gzip: STANDARD.encode(bytes), parts: gzip.len().div_ceil(PART_BYTES) })
}
