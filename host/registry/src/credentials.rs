//! Pull Secrets. Credential helpers are never run for one, since that would let a Secret start a program.

use anyhow::{Context, Result};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::{Credentials, Reference};

/// The entry of a `.dockerconfigjson` that fits the reference most closely.
pub fn from_docker_config(config: &[u8], reference: &Reference) -> Result<Credentials> {
    let config: Value = serde_json::from_slice(config).ok().context("it is not JSON")?;
    let wanted = format!("{}/{}/", reference.registry(), reference.repository());
    let prefix = |server: &str| {
        let server = server.split_once("://").map_or(server, |(_, rest)| rest).trim_end_matches('/');
        format!("{}/", server.trim_end_matches("/v1").trim_end_matches("/v2").replace("index.docker.io", "docker.io"))
    };
    let entries = config["auths"].as_object().into_iter().flatten().map(|(server, entry)| (prefix(server), entry));
    let fitting = entries.filter(|(prefix, _)| wanted.starts_with(prefix)).max_by_key(|(prefix, _)| prefix.len());
    let (_, entry) = fitting.with_context(|| format!("it has no entry for {}", reference.registry()))?;

    let joined = entry["auth"].as_str().and_then(|auth| String::from_utf8(STANDARD.decode(auth).ok()?).ok());
    let login = joined
        .as_deref()
        .and_then(|joined| joined.split_once(':'))
        .or(entry["username"].as_str().zip(entry["password"].as_str()));
    let (user, password) =
        login.with_context(|| format!("its entry for {} has no user and password", reference.registry()))?;
    Ok(Credentials::Basic(user.into(), password.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_closest_entry_is_used_and_another_registrys_never_is() {
        let login = |user| json!({"username": user, "password": "p"});
        let auths = json!({"https://index.docker.io/v1/": login("hub"), "r.test": {"auth": "YWxsOnA="}, "r.test/team": login("team")});
        let user = |reference: &str| match from_docker_config(
            json!({"auths": auths}).to_string().as_bytes(),
            &reference.parse().unwrap(),
        ) {
            Ok(Credentials::Basic(user, _)) => user,
            _ => "none".into(),
        };
        let references =
            ["docker.io/a/b:1", "r.test/team/m:1", "r.test/teammate/m:1", "r.test.evil/team/m:1", "r.test:5000/m:1"];
        assert_eq!(references.map(user), ["hub", "team", "all", "none", "none"]);
    }
}
