//! A control plane's keys and tokens. They are made once, so that a folder can be used again.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

/// All are cluster administrators. They differ so that an audit log tells them apart.
#[derive(Clone, Copy)]
pub enum User {
    Admin,
    Host,
    ControllerManager,
}

impl User {
    pub(crate) const ALL: [Self; 3] = [Self::Admin, Self::Host, Self::ControllerManager];

    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Host => "wasmfleet",
            Self::ControllerManager => "controller-manager",
        }
    }
}

/// Writes a file that only its owner can read.
pub fn write_private(path: &Path, contents: &str) -> Result<()> {
    let write = || {
        File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?.write_all(contents.as_bytes())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub(crate) fn ensure(dir: &Path) -> Result<()> {
    if dir.join("tokens.csv").exists() {
        return Ok(());
    }
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "wasmfleet local CA");
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
    let server_key = KeyPair::generate()?;
    let account_key = KeyPair::generate()?;
    let server =
        CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?.signed_by(&server_key, &ca)?;

    let mut tokens = String::new();
    for user in User::ALL.map(User::name) {
        let mut token = [0; 24];
        getrandom::fill(&mut token).map_err(std::io::Error::other)?;
        tokens += &format!("{},{user},{user},system:masters\n", URL_SAFE_NO_PAD.encode(token));
    }
    let files = [
        ("ca.crt", ca.pem()),
        // The API server reads it again when it changes. No key for it is kept.
        ("client-ca.crt", ca.pem()),
        ("server.crt", server.pem()),
        ("server.key", server_key.serialize_pem()),
        ("accounts.key", account_key.serialize_pem()),
        ("accounts.pub", account_key.public_key_pem()),
        // This file is written last, since it marks the set as complete.
        ("tokens.csv", tokens),
    ];
    files.iter().try_for_each(|(name, contents)| write_private(&dir.join(name), contents))
}

pub(crate) fn kubeconfig(dir: &Path, cluster: &str, server: &str, user: User) -> Result<String> {
    let tokens = fs::read_to_string(dir.join("tokens.csv"))?;
    let token = tokens
        .lines()
        .find_map(|line| Some(line.split_once(&format!(",{},", user.name()))?.0))
        .context("tokens.csv is damaged")?;
    let ca = STANDARD.encode(fs::read(dir.join("ca.crt"))?);
    let user = format!("{cluster}-{}", user.name());
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": cluster, "cluster": {"server": server, "certificate-authority-data": ca}}],
        "users": [{"name": user, "user": {"token": token}}],
        "contexts": [{"name": cluster, "context": {"cluster": cluster, "user": user}}],
        "current-context": cluster,
    });
    Ok(format!("{kubeconfig:#}\n"))
}
