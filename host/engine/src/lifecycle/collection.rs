//! Removes stored code that no revision needs. It is marked first and deleted later, since code is uploaded before
//! the Module that names it exists, and with Git that can be days before.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::stored_code::{UNUSED_SINCE, chunks};
use crate::api;
use crate::context::HostContext;

const MAX_PERIOD: Duration = Duration::from_secs(3600);

pub(crate) async fn collect_unused_code(host: Arc<HostContext>) {
    loop {
        tokio::time::sleep((host.options.keep_unused_code / 4).min(MAX_PERIOD)).await;
        if host.is_leading()
            && let Err(cause) = collect(&host).await
        {
            tracing::warn!(cause = format!("{cause:#}"), "cannot collect unused code");
        }
    }
}

async fn collect(host: &HostContext) -> Result<()> {
    let cluster = host.clusters.local();
    let mut needed = HashSet::new();
    let chunks = chunks(cluster).await?;
    let stored: Value = chunks.list_metadata().await?;
    // Modules are listed live, and after the chunks. Those of other hosts count too, since they need their code.
    let modules = host.module_api().await?.list::<Value>().await?;
    for module in &modules {
        digests_in(module, &mut needed);
    }

    for metadata in stored["items"].as_array().into_iter().flatten().map(|chunk| &chunk["metadata"]) {
        let name = metadata["name"].as_str().context("a chunk has no name")?;
        let is_needed =
            name.rsplit_once('-').is_none_or(|(digest, _)| needed.contains(digest.replace('-', ":").as_str()));
        let since = metadata["annotations"][UNUSED_SINCE].as_str().and_then(|time| humantime::parse_rfc3339(time).ok());
        let mark = |since: Option<String>| json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "annotations": {UNUSED_SINCE: since}}});
        let result = match (is_needed, since) {
            (true, Some(_)) => chunks.merge(name, &mark(None)).await.map(drop),
            (false, None) => chunks.merge(name, &mark(Some(api::timestamp()))).await.map(drop),
            (false, Some(since)) if since.elapsed().is_ok_and(|age| age > host.options.keep_unused_code) => {
                chunks.delete(metadata).await
            }
            _ => Ok(()),
        };
        // A 404 or a conflict means that another host or an upload has changed the chunk meanwhile.
        result.or_else(|error| if matches!(error.code(), Some(404 | 409)) { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}

/// Collects digests from every field, so that a field which a later release adds keeps its code too.
fn digests_in<'a>(value: &'a Value, found: &mut HashSet<&'a str>) {
    match value {
        Value::String(text) if text.starts_with("sha256:") => drop(found.insert(text)),
        Value::Array(items) => items.iter().for_each(|item| digests_in(item, found)),
        Value::Object(members) => members.values().for_each(|member| digests_in(member, found)),
        _ => {}
    }
}
