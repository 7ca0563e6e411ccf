//! Keeps the CRDs and the permissions of a controller-runtime project in step with its types and markers.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::files;
use super::toolchain::GO;

/// The SDK's command that runs controller-gen.
const GENERATOR: &str = "wasmfleet.dev/sdk/controllerruntime/generate";

#[derive(Debug, PartialEq)]
enum Plan {
    Nothing,
    /// Run the `go:generate` line in this file.
    Generate(PathBuf),
    /// This file has markers, and no line runs the generator.
    Warn(PathBuf),
}

pub async fn run(dir: &Path) -> Result<()> {
    match plan(dir) {
        Plan::Nothing => {}
        Plan::Generate(file) => {
            eprintln!("Running controller-gen, which writes the CRDs and the permissions in config/");
            // The project's other generators are its own business.
            GO.finish(&mut GO.command(dir, &["generate", "-run", GENERATOR, &file.to_string_lossy()])).await?;
        }
        Plan::Warn(file) => eprintln!(
            "warning: {} has +kubebuilder markers, but the build does not update the CRDs and the permissions from them; \
             add `//go:generate go run {GENERATOR}` to main.go",
            file.display()
        ),
    }
    Ok(())
}

fn plan(dir: &Path) -> Plan {
    let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
    if !read(&dir.join("go.mod")).contains("wasmfleet.dev/sdk/controllerruntime") {
        return Plan::Nothing;
    }
    let mut plan = Plan::Nothing;
    for path in files(dir).into_keys() {
        let name = path.strip_prefix(dir).unwrap_or(&path);
        if name.starts_with("sdk") || name.starts_with("vendor") || name.extension().is_none_or(|found| found != "go") {
            continue;
        }
        let source = read(&path);
        if source.lines().any(|line| line.starts_with("//go:generate ") && line.contains(GENERATOR)) {
            return Plan::Generate(name.into());
        }
        if plan == Plan::Nothing && source.contains("+kubebuilder:") {
            plan = Plan::Warn(name.into());
        }
    }
    plan
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::{Language, template};

    fn written(files: Vec<(PathBuf, Vec<u8>)>) -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        for (path, bytes) in files {
            let path = dir.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, bytes).unwrap();
        }
        dir
    }

    #[test]
    fn the_template_is_generated_from_and_its_markers_are_named_once_the_line_is_removed() {
        let dir = written(template::controller_runtime_files("mine"));
        assert_eq!(plan(dir.path()), Plan::Generate("main.go".into()));

        std::fs::write(dir.path().join("main.go"), "package main").unwrap();
        assert_eq!(plan(dir.path()), Plan::Warn("api/v1/groupversion_info.go".into()));
    }

    #[test]
    fn a_plain_go_guest_is_left_alone_even_with_markers() {
        let dir = written(template::files(Language::Go, false, "mine"));
        std::fs::write(dir.path().join("types.go"), "// +kubebuilder:object:root=true").unwrap();
        assert_eq!(plan(dir.path()), Plan::Nothing);
    }
}
