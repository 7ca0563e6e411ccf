use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::output;
use crate::project::{Language, template};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet new copier --lang go
  wasmfleet new websites --lang go --controller-runtime
  wasmfleet new pinned-images --lang python --policy")]
pub struct Args {
    /// The project's folder, whose name the Module gets. No file in it is overwritten
    dir: PathBuf,
    /// The language to write it in
    #[arg(long, value_name = "LANGUAGE")]
    lang: Language,
    /// Write a policy, and not a controller
    #[arg(long)]
    policy: bool,
    /// For Go: write API types and a controller-runtime Reconciler, as Kubebuilder would
    #[arg(long)]
    controller_runtime: bool,
}

pub async fn run(Args { dir, lang, policy, controller_runtime }: Args) -> Result<()> {
    if controller_runtime && lang != Language::Go {
        bail!("--controller-runtime needs --lang go, since controller-runtime is a Go library");
    }
    if controller_runtime && policy {
        bail!("--controller-runtime writes a controller, so it does not go with --policy; leave one of them out");
    }
    let whole = dir.canonicalize().or_else(|_| std::path::absolute(&dir))?;
    let name = template::name_for(&whole.file_name().unwrap_or_default().to_string_lossy());
    let files = if controller_runtime {
        template::controller_runtime_files(&name)
    } else {
        template::files(lang, policy, &name)
    };
    let files: Vec<_> = files.into_iter().map(|(path, bytes)| (dir.join(path), bytes)).collect();
    for (path, _) in &files {
        let file_for_a_folder = path.ancestors().skip(1).find(|folder| folder.is_file());
        if let Some(taken) = path.symlink_metadata().ok().map(|_| path.as_path()).or(file_for_a_folder) {
            bail!("{} exists already, so nothing was written", taken.display());
        }
    }
    for (path, bytes) in &files {
        let write = || {
            path.parent().map(std::fs::create_dir_all).transpose()?;
            std::fs::File::create_new(path)?.write_all(bytes)
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
    }
    output::print(&format!(
        "Wrote the {} {name}. Next:\n  cd {}\n  wasmfleet build\n  wasmfleet test\n  wasmfleet deploy",
        if policy { "policy" } else { "controller" },
        dir.display()
    ))
}
