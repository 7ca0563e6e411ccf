use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use wasmfleet_clusters::Cluster;
use wasmfleet_engine::api::{InquirySpec, RecordingEntry, Source};
use wasmfleet_engine::recording::Recording;
use wasmfleet_fleet::inquiry;

use crate::output::{self, Format};
use crate::target::Target;

#[derive(clap::Args)]
#[command(after_help = "A Module records reconciles once it has a spec.recording.

Examples:
  wasmfleet recordings copier
  wasmfleet recordings copier --key default/colours --last 1 --save recordings")]
pub struct Args {
    /// The Module
    module: String,
    /// Only these recordings
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Only those of this key, as NAMESPACE/NAME or NAME
    #[arg(long)]
    key: Option<String>,
    /// Only so many of the latest
    #[arg(long, value_name = "N")]
    last: Option<usize>,
    /// Write them into this folder, with the code that ran if it is stored in the cluster, and print their paths
    #[arg(long, value_name = "DIR", conflicts_with = "output")]
    save: Option<PathBuf>,
    /// Print data in this format, and not text
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { module, ids, key, last, save, output, target }: Args) -> Result<()> {
    let cluster = target.connect();
    let spec = InquirySpec { module: module.clone(), ..Default::default() };
    let mut entries: Vec<RecordingEntry> = inquiry::ask(&cluster, spec.clone()).await?;
    for id in &ids {
        ensure!(entries.iter().any(|entry| entry.id == *id), "the host has no recording {id} of {module}");
    }
    let is_of = |entry: &RecordingEntry, key: &String| entry.key == *key || entry.key.ends_with(&format!("/{key}"));
    entries.retain(|entry| (ids.is_empty() || ids.contains(&entry.id)) && key.iter().all(|key| is_of(entry, key)));
    entries.drain(..entries.len().saturating_sub(last.unwrap_or(usize::MAX)));
    let none = format!("{module} has no such recordings; its spec.recording says which reconciles are kept");
    let Some(dir) = save else {
        let row = |RecordingEntry { id, time, by, key, result }| {
            [id, time, by, key, result.lines().next().unwrap_or_default().into()]
        };
        return match output {
            Some(format) => format.print(&entries),
            None if entries.is_empty() => output::print(&none),
            None => output::print(&output::table(["ID", "TIME", "BY", "KEY", "RESULT"], entries.into_iter().map(row))),
        };
    };
    ensure!(!entries.is_empty(), none);
    std::fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    for RecordingEntry { id, .. } in entries {
        let recording: Recording =
            inquiry::ask(&cluster, InquirySpec { recording: Some(id.clone()), ..spec.clone() }).await?;
        let path = dir.join(file_name(&format!("{module}-{id}"), "json"));
        wasmfleet_local::write_private(&path, &serde_json::to_string_pretty(&recording)?)?;
        output::print(&path.display().to_string())?;
        if let Err(cause) = save_code(&cluster, &recording, &dir).await {
            eprintln!("warning: the code that ran is not saved: {cause:#}");
        }
    }
    Ok(())
}

/// Whatever the name holds, it stays in its folder.
pub fn file_name(name: &str, extension: &str) -> String {
    format!("{}.{extension}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "-"))
}

async fn save_code(cluster: &Arc<Cluster>, recording: &Recording, dir: &Path) -> Result<()> {
    let path = dir.join(file_name(&recording.digest, "wasm"));
    if !matches!(recording.source, Source::Builtin(_)) && !path.exists() {
        std::fs::write(path, wasmfleet_engine::download(cluster, &recording.digest).await?)?;
    }
    Ok(())
}
