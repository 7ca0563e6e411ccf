//! Backups of a control plane's etcd, made and restored with etcdctl as an administrator does.

use std::path::{Path, PathBuf};

use tokio::process::Command;
use wasmfleet_local::ControlPlane;

use super::tools;

pub struct Snapshot(PathBuf);

async fn etcdctl(dir: &Path, arguments: &[&str]) {
    let output = Command::new("etcdctl").current_dir(dir).args(arguments).kill_on_drop(true).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

impl Snapshot {
    pub async fn of(plane: &ControlPlane) -> Self {
        etcdctl(&plane.dir, &["--endpoints=unix://etcd:1", "snapshot", "save", "snapshot.db"]).await;
        Self(plane.dir.join("snapshot.db"))
    }

    /// Returns when the API server is ready again, at the same address.
    pub async fn restore(self, plane: &mut ControlPlane) {
        let restore = async |data: &Path| {
            std::fs::remove_dir_all(data).unwrap();
            let (snapshot, folder) = (self.0.to_str().unwrap(), format!("--data-dir={}", data.display()));
            let peers = ["--initial-cluster=default=unix://etcd:2", "--initial-advertise-peer-urls=unix://etcd:2"];
            etcdctl(data.parent().unwrap(), &["snapshot", "restore", snapshot, &folder, peers[0], peers[1]]).await;
        };
        plane.restart_with(&tools().await, restore).await.unwrap();
    }
}
