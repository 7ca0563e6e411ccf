//! A cluster that someone other than the administrator describes, in a Secret. Only inline data is accepted.
//!
//! No message here quotes its input, since any part of it could be a credential.

use std::collections::BTreeMap;
use std::path::Path;

use http::{HeaderName, HeaderValue, Uri};

use super::bad;
use super::credentials::{Login, bearer};
use super::endpoint::{self, Endpoint, host_and_port};
use super::kubeconfig::{Entry, Kubeconfig};
use super::tls::{self, Identity};
use crate::Result;

/// Each would have the host run a program, read a file, or act as someone else.
const REFUSED_USER_FIELDS: [&str; 11] = [
    "exec",
    "auth-provider",
    "tokenFile",
    "client-certificate",
    "client-key",
    "username",
    "password",
    "as",
    "as-uid",
    "as-groups",
    "as-user-extra",
];

/// All that a connection is made from. Equal ones share a connection and its caches. It has no `Debug` on purpose.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Remote {
    server: Uri,
    pub tls_server_name: Option<String>,
    /// PEM. None means the system's roots.
    pub ca: Option<Vec<u8>>,
    pub skips_tls_checks: bool,
    token: Option<String>,
    /// The certificate and its key, as PEM.
    identity: Option<(Vec<u8>, Vec<u8>)>,
    proxy: Option<Uri>,
    pub proxy_headers: BTreeMap<String, String>,
}

impl Remote {
    pub fn new(server: &str) -> Result<Self> {
        let url = endpoint::server_url(server.trim().trim_end_matches('/')).ok();
        let cause = "the server's address is not a URL such as https://host:6443, with no login, query or fragment";
        if server.contains(['@', '?', '#']) {
            return Err(bad(cause));
        }
        Ok(Self { server: url.ok_or_else(|| bad(cause))?, ..Self::default() })
    }

    /// The current context, or the only one. The others are not looked at, so they may use anything.
    pub fn from_kubeconfig(bytes: &[u8]) -> Result<Self> {
        let mut kubeconfig = Kubeconfig::default();
        kubeconfig.add(bytes, Path::new(""))?;
        let context = match (&kubeconfig.current_context, &Vec::from_iter(kubeconfig.contexts.values())[..]) {
            (Some(name), _) => kubeconfig.contexts.get(name).ok_or_else(|| unlisted("context"))?,
            (None, [only]) => only,
            (None, []) => return Err(bad("it is not a kubeconfig: it has no contexts")),
            (None, _) => return Err(bad("the kubeconfig has several contexts and no current-context")),
        };
        let cluster = kubeconfig.cluster_of(context)?;
        let anonymous = Entry::default();
        let user = match context.string("user")? {
            Some(name) => kubeconfig.users.get(name).ok_or_else(|| unlisted("user"))?,
            None => &anonymous,
        };
        let mut refused =
            REFUSED_USER_FIELDS.iter().map(|field| (user, *field)).chain([(cluster, "certificate-authority")]);
        if let Some((_, field)) = refused.find(|(part, field)| part.get(field).is_some()) {
            return Err(bad(format!(
                "the kubeconfig uses {field}, but only an inline CA, token and client certificate are accepted"
            )));
        }

        let mut remote = Self::new(cluster.string("server")?.unwrap_or_default())?;
        remote.tls_server_name = cluster.string("tls-server-name")?.map(Into::into);
        remote.ca = cluster.data("certificate-authority-data")?;
        remote.skips_tls_checks = cluster.flag("insecure-skip-tls-verify")?;
        remote.identity = match (user.data("client-certificate-data")?, user.data("client-key-data")?) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (Some(_), None) => {
                return Err(bad("the kubeconfig needs both client-certificate-data and client-key-data"));
            }
            (None, _) => None,
        };
        if let Some(token) = user.string("token")? {
            remote.set_token(token.as_bytes())?;
        }
        if let Some(proxy) = cluster.string("proxy-url")? {
            remote.set_proxy(proxy)?;
        }
        Ok(remote)
    }

    pub fn set_token(&mut self, token: &[u8]) -> Result<()> {
        match token.trim_ascii() {
            [] => return Err(bad("the token is empty")),
            token if token.iter().all(u8::is_ascii_graphic) => self.token = Some(String::from_utf8_lossy(token).into()),
            _ => return Err(bad("the token holds spaces or characters that are not ASCII")),
        }
        Ok(())
    }

    pub fn set_proxy(&mut self, url: &str) -> Result<()> {
        self.proxy = Some(endpoint::proxy_url(url)?);
        Ok(())
    }

    /// The server and any proxy, as `scheme://host:port`, with the port only where it is given.
    pub fn origins(&self) -> impl Iterator<Item = String> {
        std::iter::once(&self.server).chain(&self.proxy).map(|url| endpoint::origin(url).to_ascii_lowercase())
    }

    /// Whether someone on the way could read the credentials.
    pub fn is_insecure(&self) -> bool {
        self.skips_tls_checks || self.server.scheme_str() != Some("https")
    }

    pub(super) fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }

    pub(crate) fn address(&self) -> String {
        host_and_port(&self.server)
    }

    pub(super) fn load(&self) -> Result<Endpoint> {
        let mut config = endpoint::config(self.server.clone(), self.proxy.clone())?;
        config.tls_server_name = self.tls_server_name.clone();
        config.accept_invalid_certs = self.skips_tls_checks;
        if !self.skips_tls_checks {
            config.root_cert = self.ca.as_deref().map(tls::authorities).transpose()?;
        }
        let login = Login {
            authorization: self.token().map(bearer).transpose()?,
            identity: self
                .identity
                .as_ref()
                .map(|(certificate, key)| Identity::from_pem(certificate, key))
                .transpose()?,
            ..Login::default()
        };

        let header = |(name, value): (&String, &String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        };
        let headers = self.proxy_headers.iter().map(header).collect::<Option<_>>();
        let proxy_headers = headers.ok_or_else(|| bad("a proxy header is not a valid HTTP header"))?;
        Ok(Endpoint { config, context: None, login, proxy_headers })
    }
}

fn unlisted(what: &str) -> crate::Error {
    bad(format!("the kubeconfig's current context names a {what} that is not among its {what}s"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KUBECONFIG: &str = "current-context: b
contexts:
- {name: a, context: {cluster: a, user: a}}
- {name: b, context: {cluster: b, user: b}}
clusters:
- {name: a, cluster: {server: 'https://a.test', certificate-authority: /ca.crt}}
- {name: b, cluster: {server: 'https://b.test:6443/', certificate-authority-data: Y2E=}}
users:
- {name: a, user: {exec: {command: login}}}
- name: b
  user:
    token: |
      hunter2
";

    fn refusal(text: &str) -> String {
        Remote::from_kubeconfig(text.as_bytes()).err().expect(text).to_string()
    }

    #[test]
    fn a_kubeconfig_means_the_same_however_it_was_saved() {
        let expected = Remote {
            ca: Some(b"ca".into()),
            token: Some("hunter2".into()),
            ..Remote::new("https://b.test:6443").unwrap()
        };
        let json = format!("{:#}", serde_saphyr::from_str::<serde_json::Value>(KUBECONFIG).unwrap());
        let windows = format!("\u{feff}{}", KUBECONFIG.replace('\n', "\r\n"));
        let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let tabbed = json.replace("  ", "\t");
        for (index, bytes) in [KUBECONFIG.as_bytes(), json.as_bytes(), tabbed.as_bytes(), windows.as_bytes(), &utf16]
            .into_iter()
            .enumerate()
        {
            assert!(Remote::from_kubeconfig(bytes).unwrap() == expected, "form {index}");
        }
    }

    #[test]
    fn whatever_would_run_a_program_or_read_a_file_is_refused_by_name() {
        for field in REFUSED_USER_FIELDS {
            assert!(refusal(&format!("{KUBECONFIG}    {field}: x")).contains(&format!("uses {field},")));
        }
        let with_path = KUBECONFIG.replace("certificate-authority-data: Y2E=", "certificate-authority: /ca.crt");
        assert!(refusal(&with_path).contains("uses certificate-authority,"));
    }

    #[test]
    fn a_refusal_names_its_cause_and_quotes_nothing() {
        for (text, cause) in [
            ("hunter2".into(), "no contexts"),
            (KUBECONFIG.replace("token: |", "token: [hunter2"), "not valid YAML (line"),
            (KUBECONFIG.replace("current-context: b", "current-context: hunter2"), "names a context"),
            (KUBECONFIG.replace("current-context: b", ""), "no current-context"),
            (KUBECONFIG.replace("https://b", "https://me:hunter2@b"), "no login"),
            (KUBECONFIG.replace("Y2E=", "hunter2!"), "not base64"),
            (KUBECONFIG.replace("hunter2", "Bearer hunter2"), "holds spaces"),
            (KUBECONFIG.replace("Y2E=", "Y2E=, proxy-url: 'ftp://me:hunter2@p'"), "proxy's address"),
        ] {
            let refusal = refusal(&text);
            assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}
