//! Pull Secrets. Credential helpers are never run for one, since that would let a Secret start a program.

use anyhow::{Context, Result, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde_json::Value;
use wildmatch::WildMatch;

use crate::{Credentials, Reference};

/// The logins of a `.dockerconfigjson` or a `.dockercfg` that a kubelet would try for the reference, the closest first.
pub fn from_docker_config(config: &[u8], reference: &Reference) -> Result<Vec<Credentials>> {
    let config = wasmfleet_clusters::text::decode(config).and_then(|text| serde_json::from_str::<Value>(&text).ok());
    let config = config.context("it is not JSON")?;
    let entries = config.get("auths").unwrap_or(&config).as_object().into_iter().flatten();
    let mut fitting: Vec<_> = entries.filter_map(|(key, entry)| Some((fit(key, reference)?, entry))).collect();
    ensure!(!fitting.is_empty(), "it has no entry for {}", reference.registry());
    fitting.sort_by(|(a, _), (b, _)| b.cmp(a));

    let logins: Vec<_> = fitting.into_iter().filter_map(|(_, entry)| login(entry)).collect();
    ensure!(!logins.is_empty(), "its entry for {} has no user and password", reference.registry());
    Ok(logins)
}

/// How closely a login's key matches a reference. A greater value is a closer match.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    /// The key `r.test/team` also matches `r.test/teammate`, but that is likely to be someone else.
    ends_at_a_slash: bool,
    has_no_wildcard: bool,
    path_length: usize,
}

/// The ports must be equal, a `*` stays within one label of the host's name, and the path is a prefix.
fn fit(key: &str, reference: &Reference) -> Option<Fit> {
    let key = key.split_once("://").map_or(key, |(_scheme, rest)| rest);
    let (address, path) = key.split_once('/').unwrap_or((key, ""));
    let path = match path.split_once('/').unwrap_or((path, "")) {
        ("v1" | "v2", rest) => rest,
        _ => path,
    };
    let address = if address == "index.docker.io" { "docker.io" } else { address };
    let (patterns, port) = labels_and_port(address);
    let (labels, wanted_port) = labels_and_port(reference.registry());
    let host_fits = patterns.len() == labels.len()
        && patterns.iter().zip(&labels).all(|(pattern, label)| WildMatch::new(pattern).matches(label));
    if !host_fits || port != wanted_port {
        return None;
    }
    let repository = format!("{}/", reference.repository());
    let rest = repository.strip_prefix(path)?;
    Some(Fit {
        ends_at_a_slash: path.is_empty() || path.ends_with('/') || rest.starts_with('/'),
        has_no_wildcard: !address.contains('*'),
        path_length: path.len(),
    })
}

fn labels_and_port(address: &str) -> (Vec<&str>, &str) {
    let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
    (host.split('.').collect(), port)
}

fn login(entry: &Value) -> Option<Credentials> {
    let decode = |auth: &str| STANDARD_NO_PAD.decode(auth.replace(['\r', '\n', '='], "")).ok();
    let joined = entry["auth"].as_str().and_then(|auth| String::from_utf8(decode(auth)?).ok());
    let separate = entry["username"].as_str().zip(entry["password"].as_str());
    let (user, password) = joined.as_deref().and_then(|joined| joined.split_once(':')).or(separate)?;
    Some(Credentials::Basic(user.into(), password.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn login(user: &str) -> Value {
        json!({"username": user, "password": "p"})
    }

    fn users(config: &Value, reference: &str) -> String {
        let logins = from_docker_config(config.to_string().as_bytes(), &reference.parse().unwrap()).unwrap_or_default();
        let user = |login| if let Credentials::Basic(user, _) = login { user } else { unreachable!() };
        logins.into_iter().map(user).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_closest_entry_is_used_and_another_registrys_never_is() {
        let auths = json!({"https://index.docker.io/v1/": login("hub"), "r.test": {"auth": "YWxsOnA="}, "r.test/team": login("team")});
        let references =
            ["docker.io/a/b:1", "r.test/team/m:1", "r.test/teammate/m:1", "r.test.evil/team/m:1", "r.test:5000/m:1"];
        for config in [json!({"auths": auths}), auths] {
            assert_eq!(references.map(|reference| users(&config, reference)), ["hub", "team all", "all team", "", ""]);
        }
    }

    #[test]
    fn a_wildcard_stands_for_one_label_and_leaves_the_port_and_the_path_to_match() {
        let config = json!({"auths": {
            "*.example.com": login("any"),
            "eu.example.com": {"auth": "ZXU6cA"},
            "https://app*.*.example.com:5000/v2/team": login("app"),
        }});
        for (reference, expected) in [
            ("us.example.com/m:1", "any"),
            ("eu.example.com/m:1", "eu any"),
            ("example.com/m:1", ""),
            ("a.b.example.com/m:1", ""),
            ("us.example.com.evil/m:1", ""),
            ("us.example.com:5000/m:1", ""),
            ("app1.eu.example.com:5000/team/m:1", "app"),
            ("app1.eu.example.com:5000/other/m:1", ""),
            ("app1.eu.example.com/team/m:1", ""),
        ] {
            assert_eq!(users(&config, reference), expected, "{reference}");
        }
    }
}
