//! The chart values that match an agent's flags and variables.

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use wasmfleet_fleet::api::FleetApi;

use super::agent::Agent;
use crate::hub_headers;

#[derive(Clone, Copy)]
enum Form {
    Text,
    Switch,
    Commas,
}
use Form::{Commas, Switch, Text};

const PLACING: &[&str] = &["fleet-placement", "work-propagation"];
/// Each flag with its setting, its form, and the Modules that take it.
const SETTINGS: [(&str, &str, Form, &[&str]); 17] = [
    ("skipped-propagating-apis", "skippedPropagatingAPIs", Text, PLACING),
    ("allowed-propagating-apis", "allowedPropagatingAPIs", Text, PLACING),
    ("skipped-propagating-namespaces", "skippedPropagatingNamespaces", Text, PLACING),
    ("rate-limiter-max-delay", "maxBackoff", Text, PLACING),
    ("enable-workload", "enableWorkload", Switch, &["fleet-placement", "fleet-admission"]),
    (
        "resource-snapshot-creation-minimum-interval",
        "resourceSnapshotCreationMinimumInterval",
        Text,
        &["fleet-placement"],
    ),
    ("resource-changes-collection-duration", "resourceChangesCollectionDuration", Text, &["fleet-placement"]),
    ("force-delete-wait-time", "forceDeleteWaitTime", Text, &["fleet-membership"]),
    ("cluster-unhealthy-threshold", "clusterUnhealthyThreshold", Text, &["fleet-membership"]),
    ("enable-cluster-inventory-apis", "enableClusterInventoryAPIs", Switch, &["fleet-membership"]),
    (
        "networking-agents-enabled",
        "networkingAgentsEnabled",
        Switch,
        &["fleet-membership", "member-cluster", "fleet-admission"],
    ),
    ("enable-pdbs", "enablePDBs", Switch, &["fleet-admission"]),
    ("whitelisted-users", "whitelistedUsers", Commas, &["fleet-guard-rail"]),
    ("deny-modify-member-cluster-labels", "denyModifyMemberClusterLabels", Switch, &["fleet-guard-rail"]),
    ("property-provider", "propertyProvider", Text, &["fleet-agent"]),
    ("enable-namespace-collection-in-property-provider", "collectNamespaces", Switch, &["fleet-agent"]),
    ("use-available-res-properties-in-azure-provider", "reportAvailableResources", Switch, &["fleet-agent"]),
];

pub struct Values {
    pub tree: Value,
    /// What the user has to know or to do.
    pub notes: Vec<String>,
    agent: Agent,
}

impl Values {
    /// `modules` are those of the agent's preset.
    pub fn of(agent: Agent, apis: &[FleetApi], modules: &[&str]) -> Result<Self> {
        let apis: Vec<_> = apis.iter().map(|api| api.name()).collect();
        let (mut values, mut modules) =
            (Self { tree: json!({"fleetAPI": apis}), notes: Vec::new(), agent }, modules.to_vec());
        match values.agent.member_name()?.map(String::from) {
            Some(name) => values.add_member(&name)?,
            None => modules.extend(values.add_hub()?),
        }
        for (flag, setting, form, takers) in SETTINGS {
            let Some(text) = values.take(flag)? else { continue };
            let value = match form {
                // KubeFleet takes any other provider for none.
                Text if flag == "property-provider" && text != "azure" => continue,
                Text => json!(text),
                Switch => json!(switch(flag, &text)?),
                Commas => json!(text.split(',').map(str::trim).collect::<Vec<_>>()),
            };
            for module in takers.iter().filter(|module| modules.contains(module)) {
                values.tree["modules"][module]["config"][setting] = value.clone();
            }
        }
        for (flag, field) in [("leader-election-namespace", "namespace"), ("leader-lease-duration", "leaseDuration")] {
            if let Some(text) = values.take(flag)? {
                values.tree["leaderElection"][field] = json!(text);
            }
        }
        values.agent.flags.remove("leader-elect");
        let rest: Vec<_> = values.agent.flags.keys().map(String::as_str).collect();
        if !rest.is_empty() {
            values.notes.push(format!(
                "These flags are not carried over: {}. The migration guide says which have a counterpart",
                rest.join(", ")
            ));
        }
        Ok(values)
    }

    fn take(&mut self, flag: &str) -> Result<Option<String>> {
        let text = self.agent.flags.remove(flag).unwrap_or_default();
        ensure!(!text.contains("$("), "the agent's --{flag} comes from a variable, which this does not follow");
        Ok(Some(text).filter(|text| !text.is_empty()))
    }

    fn is_on(&mut self, flag: &str, default: bool) -> Result<bool> {
        self.take(flag)?.map_or(Ok(default), |text| switch(flag, &text))
    }

    /// Returns the Modules that it turns on.
    fn add_hub(&mut self) -> Result<Vec<&'static str>> {
        // Any Deployment can be named, and a stranger would pass for a hub's agent with default settings.
        let mut known = SETTINGS.iter().map(|(flag, ..)| *flag).chain(["enable-webhook", "enable-guard-rail"]);
        ensure!(
            self.agent.is_named_as_one() || known.any(|flag| self.agent.flags.contains_key(flag)),
            "{} is not KubeFleet's agent, as it has neither its name nor its flags",
            self.agent.deployment
        );
        self.tree["role"] = json!("hub");
        let has_webhooks = self.is_on("enable-webhook", true)?;
        let has_guard_rail = self.is_on("enable-guard-rail", false)? && has_webhooks;
        let wanted = [has_webhooks.then_some("fleet-admission"), has_guard_rail.then_some("fleet-guard-rail")];
        for module in wanted.into_iter().flatten() {
            self.tree["modules"][module]["enabled"] = json!(true);
        }
        Ok(wanted.into_iter().flatten().collect())
    }

    fn add_member(&mut self, name: &str) -> Result<()> {
        let (has_certificate, is_insecure) = (self.is_on("use-ca-auth", false)?, self.is_on("tls-insecure", false)?);
        let agent = &self.agent;
        let mut hub = json!({"server": agent.value("HUB_SERVER_URL")?.context("the agent has no HUB_SERVER_URL")?});
        if is_insecure {
            hub["insecureSkipTLSVerify"] = json!(true);
        } else if let Some(encoded) = agent.value("HUB_CERTIFICATE_AUTHORITY")? {
            let pem = STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            hub["caBundle"] = json!(pem.context("the agent's HUB_CERTIFICATE_AUTHORITY is not PEM in base64")?);
        } else if let Some(path) = agent.value("CA_BUNDLE")? {
            self.notes.push(format!("Set member.hub.caBundle to the contents of the agent's {path}"));
        }
        if has_certificate {
            hub["clientCertificateSecret"] = json!("hub-client");
            self.notes.push("Put the agent's IDENTITY_CERT and IDENTITY_KEY into a TLS Secret named hub-client".into());
        } else {
            hub["tokenFile"] = json!(agent.value("CONFIG_PATH")?.context("the agent has no CONFIG_PATH")?);
            match &agent.sidecar {
                Some(sidecar) => {
                    for field in ["image", "command", "args"].into_iter().filter(|field| !sidecar[field].is_null()) {
                        hub["tokenSidecar"][field] = sidecar[field].clone();
                    }
                    if !sidecar["env"].is_null() {
                        self.notes
                            .push("Copy the env of the agent's token container to member.hub.tokenSidecar".into());
                    }
                }
                None => {
                    self.notes.push("No container of the agent's writes the tokenFile, so mount it yourself".into())
                }
            }
        }
        // Its value may be a credential, so it is not printed.
        if agent.variable(hub_headers::VARIABLE).is_some() {
            let from_secret = json!({"secretKeyRef": {"name": "hub-headers", "key": "headers"}});
            self.tree["extraEnv"] = json!([{"name": hub_headers::VARIABLE, "valueFrom": from_secret}]);
            self.notes.push(format!(
                "Put the agent's {} into the key headers of a Secret named hub-headers",
                hub_headers::VARIABLE
            ));
        }
        self.tree["role"] = json!("member");
        self.tree["member"] = json!({"name": name, "hub": hub});
        Ok(())
    }
}

fn switch(flag: &str, text: &str) -> Result<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => bail!("the agent's --{flag} is neither true nor false"),
    }
}
