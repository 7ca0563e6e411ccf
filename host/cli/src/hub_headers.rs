//! Further headers for a member's requests to its hub, as KubeFleet's agent takes them.

use anyhow::{Context, Result};
use http::{HeaderName, HeaderValue};

pub const VARIABLE: &str = "HUB_KUBE_HEADER";

#[derive(clap::Args)]
pub struct HubHeaders {
    /// Lines of the form `Name: value`, which go with every request to the hub
    #[arg(long, value_name = "LINES", env = VARIABLE, hide_env_values = true)]
    hub_headers: Option<String>,
}

impl HubHeaders {
    /// No error quotes a line, since it may hold a credential.
    pub fn parse(&self) -> Result<Vec<(HeaderName, HeaderValue)>> {
        let header = |line: &str| {
            let (name, value) = line.split_once(':')?;
            let mut value = HeaderValue::from_str(value.trim()).ok()?;
            value.set_sensitive(true);
            Some((name.trim().parse().ok()?, value))
        };
        let lines = (1..).zip(self.hub_headers.as_deref().unwrap_or_default().lines());
        lines
            .filter(|(_, line)| !line.trim().is_empty())
            .map(|(number, line)| {
                header(line)
                    .with_context(|| format!("line {number} of --hub-headers or {VARIABLE} is not `Name: value`"))
            })
            .collect()
    }
}
