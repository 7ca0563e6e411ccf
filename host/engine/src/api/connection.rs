//! One entry of a Module's `connections`: which Secrets the host may turn into connections, and to where.

use std::fmt;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use wasmfleet_clusters::{Error, Remote};
use wasmfleet_sandbox::abi::SecretKey;

use super::Rule;
use super::namespaces::check_namespaces;
use super::rule::{matches, names, within};

const MAX_NAME_LENGTH: usize = 63;
const MAX_SERVER_LENGTH: usize = 300;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Connection {
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secret_names: Vec<String>,
    pub keys: Vec<String>,
    pub servers: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_insecure: bool,
}

impl Connection {
    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        ensure!(!self.name.is_empty(), "it has no name");
        ensure!(self.name.chars().count() <= MAX_NAME_LENGTH, "its name may have {MAX_NAME_LENGTH} characters");
        check_namespaces(&self.namespaces)?;
        ensure!(!self.keys.is_empty(), "it has no keys, so it could read no Secret");
        ensure!(!self.servers.is_empty(), "it has no servers; * stands for any");
        for server in self.servers.iter().filter(|server| *server != "*") {
            ensure!(server.chars().count() <= MAX_SERVER_LENGTH, "a server may have {MAX_SERVER_LENGTH} characters");
            let is_origin = server.split_once("://").is_some_and(|(_, rest)| !rest.is_empty() && !rest.contains('/'));
            ensure!(is_origin, "the server {server:?} is not of the form https://*.example.com:6443");
        }
        Ok(())
    }

    /// Whether it may read this Secret key. A Secret in the host's namespace needs that namespace to be listed.
    pub(crate) fn reads(&self, secret: &SecretKey, host_namespace: &str) -> bool {
        (names(&self.namespaces, &secret.namespace) || self.namespaces.is_empty() && secret.namespace != host_namespace)
            && within(&self.secret_names, Some(&secret.name))
            && matches(&self.keys, &secret.key)
    }

    pub(crate) fn check_reach(&self, remote: &Remote) -> Result<(), Error> {
        let refusal =
            |what: &str| Err(Error::Denied(format!("the Module's connection {} does not allow {what}", self.name)));
        let allowed = |origin: &String| self.servers.iter().any(|pattern| fits(&pattern.to_ascii_lowercase(), origin));
        match remote.origins().find(|origin| !allowed(origin)) {
            Some(origin) => refusal(&origin),
            None if remote.is_insecure() && !self.allow_insecure => refusal("plain HTTP, or TLS checks to be off"),
            None => Ok(()),
        }
    }

    /// The access to Secrets that the host itself needs in order to make this connection.
    pub(crate) fn secret_access(&self) -> Rule {
        Rule {
            namespaces: self.namespaces.clone(),
            api_groups: vec![String::new()],
            resources: vec!["secrets".into()],
            resource_names: self.secret_names.clone(),
            verbs: vec!["get".into()],
            ..Rule::default()
        }
    }
}

/// `*` stands for any run of characters.
fn fits(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1))).is_some()
}

impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed = |lead: &str, list: &[String], all: &str| {
            if list.is_empty() { all.into() } else { format!("{lead} {}", list.join(", ")) }
        };
        write!(
            f,
            "connection {}: to {} with key {} of {} in {}{}",
            self.name,
            self.servers.join(", "),
            self.keys.join(", "),
            listed("the Secrets", &self.secret_names, "any Secret"),
            listed("namespace", &self.namespaces, "any namespace but the host's"),
            if self.allow_insecure { ", also without TLS checks" } else { "" },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connection(yaml: &str) -> Connection {
        serde_saphyr::from_str(yaml).unwrap()
    }

    #[test]
    fn only_the_named_keys_are_read_and_the_hosts_namespace_only_by_name() {
        let at =
            |namespace: &str, key: &str| SecretKey { namespace: namespace.into(), name: "s".into(), key: key.into() };
        let open = connection("{keys: [token]}");
        assert!(open.reads(&at("a", "token"), "home"));
        assert!(!open.reads(&at("a", "other"), "home") && !open.reads(&at("home", "token"), "home"));
        let narrow = connection("{keys: [token], namespaces: [home]}");
        assert!(narrow.reads(&at("home", "token"), "home") && !narrow.reads(&at("a", "token"), "home"));
        assert!(!connection("{keys: [token], secretNames: [t]}").reads(&at("a", "token"), "home"));
    }

    #[test]
    fn the_server_and_its_proxy_must_both_fit() {
        let grant = connection("{servers: ['https://*.corp.test:*', 'http://plain.test']}");
        let reaches = |server: &str| grant.check_reach(&Remote::new(server).unwrap()).is_ok();
        assert!(reaches("https://EU.corp.test:6443/k8s/clusters/1"));
        for server in [
            "https://corp.test:1",
            "https://a.corp.test.evil.test:1",
            "https://evil.test/.corp.test:1",
            "http://plain.test",
        ] {
            assert!(!reaches(server), "{server}");
        }
        let mut proxied = Remote::new("https://eu.corp.test:1").unwrap();
        proxied.set_proxy("socks5://me:hunter2@other.test:1080").unwrap();
        assert!(grant.check_reach(&proxied).unwrap_err().to_string().ends_with("allow socks5://other.test:1080"));
    }
}
