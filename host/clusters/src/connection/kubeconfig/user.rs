//! What a kubeconfig's user logs in with, in kubectl's order of precedence.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use kube::config::AuthInfo;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Entry;
use crate::Result;
use crate::connection::bad;
use crate::connection::credentials::{self, Login, TokenFile};
use crate::connection::plugin::{self, Plugin};
use crate::connection::tls::Identity;

const EXEC_EXTENSION: &str = "client.authentication.k8s.io/exec";

#[derive(Deserialize)]
struct AuthProvider {
    name: String,
    #[serde(default)]
    config: BTreeMap<String, Option<String>>,
}

pub(super) fn login(user: &Entry, cluster: &Entry, ca: Option<&[u8]>) -> Result<Login> {
    let mut login = Login::default();
    // A key without a certificate is ignored.
    if let Some(certificate) = user.data_or_file("client-certificate")? {
        let key = user.data_or_file("client-key")?.ok_or_else(|| bad("its client certificate has no client-key"))?;
        login.identity = Some(Identity::from_pem(&certificate, &key)?);
    }
    let token = user.string("token")?.map(credentials::bearer).transpose()?;
    if let Some(path) = user.path("tokenFile")? {
        login.token_file = Some(TokenFile::new(path, token));
    } else if token.is_some() {
        login.authorization = token;
    } else if let Some(name) = user.string("username")? {
        login.authorization = Some(credentials::basic(name, user.string("password")?.unwrap_or_default())?);
    } else if let Some(provider) = user.decode("auth-provider")? {
        login.authorization = Some(credentials::bearer(&id_token(provider)?)?);
    } else if login.identity.is_none()
        && let Some(mut spec) = user.decode::<plugin::Spec>("exec")?
    {
        // A bare name is looked up on the PATH.
        if spec.command.components().count() > 1 {
            spec.command = user.dir.join(spec.command);
        }
        login.plugin = Some(Plugin::shared(spec, cluster_info(cluster, ca)?)?);
    }
    Ok(login)
}

/// kube makes the headers from these fields.
pub(super) fn impersonation(user: &Entry) -> Result<AuthInfo> {
    Ok(AuthInfo {
        impersonate: user.decode("as")?,
        impersonate_uid: user.decode("as-uid")?,
        impersonate_groups: user.decode("as-groups")?,
        impersonate_user_extra: user.decode("as-user-extra")?,
        ..AuthInfo::default()
    })
}

fn id_token(mut provider: AuthProvider) -> Result<String> {
    if provider.name != "oidc" {
        return Err(bad(format!(
            "the auth-provider {} is not supported, as in kubectl; use an exec plugin",
            provider.name
        )));
    }
    let token = provider.config.remove("id-token").flatten();
    token.ok_or_else(|| bad("its oidc auth-provider has no id-token; any kubectl command fetches one"))
}

/// What a plugin is told under `provideClusterInfo`.
fn cluster_info(cluster: &Entry, ca: Option<&[u8]>) -> Result<Value> {
    let extension = cluster.list("extensions")?.iter().find(|extension| extension["name"] == EXEC_EXTENSION);
    let mut info = json!({"config": extension.map(|extension| &extension["extension"])});
    for field in ["server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression"] {
        if let Some(value) = cluster.get(field) {
            info[field] = value.clone();
        }
    }
    if let Some(ca) = ca {
        info["certificate-authority-data"] = STANDARD.encode(ca).into();
    }
    Ok(info)
}
