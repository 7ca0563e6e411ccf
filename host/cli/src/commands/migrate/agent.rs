//! KubeFleet's agent, as its Deployment describes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use wasmfleet_clusters::Cluster;

use wasmfleet_fleet::api::{items, text};

const MEMBER_NAME: &str = "MEMBER_CLUSTER_NAME";

pub struct Agent {
    /// `NAMESPACE/NAME`.
    pub deployment: String,
    /// Without their dashes. One that has no value has `true`.
    pub flags: BTreeMap<String, String>,
    container: Value,
    /// The container that refreshes a member's token.
    pub sidecar: Option<Value>,
}

/// The agents' images are often mirrored under other names, and so are their containers.
fn is_agent(container: &Value) -> bool {
    let names = [&container["image"], &container["name"]].map(text);
    names.iter().any(|name| name.contains("hub-agent") || name.contains("member-agent"))
}

impl Agent {
    pub async fn find(cluster: &Arc<Cluster>, named: Option<&str>) -> Result<Self> {
        let mut found = Vec::new();
        for deployment in cluster.objects("apps/v1", "Deployment", None).await?.list::<Value>().await? {
            let key =
                format!("{}/{}", text(&deployment["metadata"]["namespace"]), text(&deployment["metadata"]["name"]));
            let containers = items(&deployment["spec"]["template"]["spec"]["containers"]);
            if named.map_or(containers.iter().any(is_agent), |named| named == key) {
                found.push((key, containers.to_vec()));
            }
        }
        let names: Vec<_> = found.iter().map(|(key, _)| key.as_str()).collect();
        ensure!(names.len() < 2, "the cluster has several agents; choose among {} with --deployment", names.join(", "));
        let (deployment, mut containers) = found.pop().with_context(|| match named {
            Some(named) => format!("there is no Deployment {named}; give it as NAMESPACE/NAME"),
            None => "the cluster has no Deployment of KubeFleet's hub-agent or member-agent; name it with --deployment"
                .into(),
        })?;
        let container = containers.remove(containers.iter().position(is_agent).unwrap_or(0));
        let sidecar = containers
            .into_iter()
            .find(|other| text(&other["image"]).contains("token") || text(&other["name"]).contains("token"));
        let words: Vec<_> = items(&container["command"]).iter().chain(items(&container["args"])).map(text).collect();
        let flags = parse_flags(&words).with_context(|| format!("cannot read the flags of {deployment}"))?;
        Ok(Self { deployment, flags, container, sidecar })
    }

    /// The entry of `env` that has this name.
    pub fn variable(&self, name: &str) -> Option<&Value> {
        items(&self.container["env"]).iter().rfind(|variable| variable["name"] == name)
    }

    /// None if it is absent or empty.
    pub fn value(&self, name: &str) -> Result<Option<&str>> {
        let Some(variable) = self.variable(name) else { return Ok(None) };
        ensure!(
            variable["valueFrom"].is_null(),
            "{} takes {name} from another object, which this does not follow",
            self.deployment
        );
        Ok(Some(text(&variable["value"])).filter(|value| !value.is_empty()))
    }

    pub fn is_named_as_one(&self) -> bool {
        is_agent(&self.container)
    }

    /// None for a hub's agent.
    pub fn member_name(&self) -> Result<Option<&str>> {
        let name = self.value(MEMBER_NAME)?;
        let is_member =
            [&self.container["image"], &self.container["name"]].iter().any(|it| text(it).contains("member-agent"));
        ensure!(name.is_some() || !is_member, "{} has no {MEMBER_NAME} in its env", self.deployment);
        Ok(name)
    }
}

/// As Go's flag package reads them.
fn parse_flags(words: &[&str]) -> Result<BTreeMap<String, String>> {
    let (mut flags, mut words) = (BTreeMap::new(), words.iter().peekable());
    while let Some(word) = words.next() {
        // A script may set any flag, and a flag that is missed could drop objects from every member.
        if !word.starts_with('-') && word.contains(" -") {
            bail!("they are inside a shell's command");
        }
        let Some(flag) = word.strip_prefix("--").or(word.strip_prefix('-')).filter(|flag| !flag.is_empty()) else {
            continue;
        };
        let (name, value) = flag.split_once('=').unwrap_or_else(|| {
            (flag, words.next_if(|next| !next.starts_with('-') && !next.contains(" -")).unwrap_or(&"true"))
        });
        flags.insert(name.into(), value.into());
    }
    Ok(flags)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_read_in_each_of_gos_forms_and_hidden_ones_are_refused() {
        let flags =
            parse_flags(&["tini", "--", "/hubagent", "--a=x=y", "-b", "--c", "v1/Secret; apps", "-d=false", "--e"])
                .unwrap();
        let pairs: Vec<_> = flags.iter().map(|(name, value)| format!("{name} {value}")).collect();
        assert_eq!(pairs, ["a x=y", "b true", "c v1/Secret; apps", "d false", "e true"]);
        assert!(parse_flags(&["sh", "-c", "/hubagent --a"]).is_err());
    }
}
