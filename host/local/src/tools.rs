//! Finding or installing the control plane's programs.

use std::env;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

const PACKAGES: &str = include_str!("../control-plane.txt");
const INSTALLER: &str = include_str!("../../../scripts/install_tools.py");

/// Where downloads and compiled code are kept. The Makefile uses the same folder.
pub fn cache_dir() -> PathBuf {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let users_cache =
        || set("XDG_CACHE_HOME").or_else(|| Some(set("HOME")?.join(".cache"))).unwrap_or_else(env::temp_dir);
    set("WASMFLEET_CACHE").unwrap_or_else(|| users_cache().join("wasmfleet"))
}

pub struct Tools {
    pub(crate) etcd: PathBuf,
    pub(crate) api_server: PathBuf,
    pub(crate) controller_manager: PathBuf,
    /// `kubectl` if that is on the PATH, and otherwise where it is, if anywhere.
    pub kubectl: PathBuf,
}

impl Tools {
    /// From the PATH if all are there, and otherwise from the cache, into which they are installed once.
    pub async fn find_or_install() -> Result<Self> {
        let path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        if let Some(tools) = Self::find_in(&path) {
            return Ok(tools);
        }
        let prefix = cache_dir().join("tools/control-plane");
        let mut installer = tokio::process::Command::new("python3");
        installer
            .args(["-c", INSTALLER])
            .arg(&prefix)
            .args(PACKAGES.split_whitespace())
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let missing = "etcd, kube-apiserver and kube-controller-manager are not all on the PATH";
        let status =
            installer.status().await.with_context(|| format!("{missing}, and installing them needs python3"))?;
        ensure!(status.success(), "{missing}, and installing them from conda-forge failed");

        let bin = prefix.join("bin");
        let tools = Self::find_in(std::slice::from_ref(&bin))
            .with_context(|| format!("{} is damaged; delete it", prefix.display()))?;
        Ok(Self { kubectl: find(&path, "kubectl").map_or(bin.join("kubectl"), |_| "kubectl".into()), ..tools })
    }

    fn find_in(dirs: &[PathBuf]) -> Option<Self> {
        Some(Self {
            etcd: find(dirs, "etcd")?,
            api_server: find(dirs, "kube-apiserver")?,
            controller_manager: find(dirs, "kube-controller-manager")?,
            kubectl: "kubectl".into(),
        })
    }
}

fn find(dirs: &[PathBuf], program: &str) -> Option<PathBuf> {
    std::path::absolute(dirs.iter().map(|dir| dir.join(program)).find(|path| path.is_file())?).ok()
}
