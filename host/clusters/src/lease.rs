//! One Lease, held by client-go's rules so that its holders and ours exclude each other.
//!
//! The crates for this compare clocks across machines, and do not say until when a term is safe, which a fence needs.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use crate::{Cluster, Objects, Result};

pub struct Lease {
    cluster: Arc<Cluster>,
    namespace: String,
    pub name: String,
    identity: String,
    duration: Duration,
    /// The latest that was there, and when its spec was first seen. No other machine's clock is believed.
    seen: Option<(Value, Instant)>,
}

fn holder(lease: &Value) -> &str {
    lease["spec"]["holderIdentity"].as_str().unwrap_or_default()
}

impl Lease {
    pub fn new(cluster: Arc<Cluster>, namespace: &str, name: &str, identity: &str, duration: Duration) -> Self {
        Self {
            cluster,
            namespace: namespace.into(),
            name: name.into(),
            identity: identity.into(),
            duration,
            seen: None,
        }
    }

    pub fn holder(&self) -> &str {
        self.seen.as_ref().map_or("", |(lease, _)| holder(lease))
    }

    async fn api(&self) -> Result<Objects> {
        Ok(self.cluster.objects("coordination.k8s.io/v1", "Lease", Some(&self.namespace)).await?.unfenced())
    }

    /// Takes or renews it. False means that another holds it.
    pub async fn hold(&mut self) -> Result<bool> {
        let api = self.api().await?;
        if let Some((ours, _)) = self.seen.clone().filter(|(lease, _)| holder(lease) == self.identity) {
            match api.replace(&self.renewed(ours)).await {
                Err(error) if matches!(error.code(), Some(404 | 409)) => {}
                renewed => return Ok(self.see(renewed?)),
            }
        }
        let live: Option<Value> = api.get(&self.name).await?;
        live.iter().for_each(|live| _ = self.see(live.clone()));
        // Also if it has been deleted, since its holder may not know yet.
        let is_taken = |(lease, since): &(Value, Instant)| {
            let lasts = Duration::from_secs(lease["spec"]["leaseDurationSeconds"].as_u64().unwrap_or_default());
            !["", &self.identity].contains(&holder(lease)) && since.elapsed() < lasts
        };
        if self.seen.as_ref().is_some_and(is_taken) {
            return Ok(false);
        }
        let taken = match live {
            Some(live) => api.replace(&self.renewed(live)).await,
            None => self.create(&api).await,
        };
        Ok(self.see(taken?))
    }

    /// Lets the next holder in at once.
    pub async fn release(&mut self) -> Result<()> {
        let api = self.api().await?;
        let Some(mut lease) = api.get::<Value>(&self.name).await?.filter(|lease| holder(lease) == self.identity) else {
            return Ok(());
        };
        json_patch::merge(&mut lease, &json!({"spec": {"holderIdentity": "", "leaseDurationSeconds": 1}}));
        self.see(api.replace(&lease).await?);
        Ok(())
    }

    async fn create(&self, api: &Objects) -> Result<Value> {
        let lease = self.renewed(json!({"metadata": {"name": self.name}}));
        match api.create(&lease).await {
            Err(missing) if missing.code() == Some(404) => {
                let namespaces = self.cluster.objects("v1", "Namespace", None).await?;
                namespaces
                    .create_if_absent(&json!({"metadata": {"name": self.namespace}}))
                    .await
                    .map_err(|_| missing)?;
                api.create(&lease).await
            }
            created => created,
        }
    }

    fn renewed(&self, mut lease: Value) -> Value {
        let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        if holder(&lease) != self.identity {
            let transitions = lease["spec"]["leaseTransitions"].as_u64().map_or(0, |before| before + 1);
            json_patch::merge(
                &mut lease,
                &json!({"spec": {"holderIdentity": self.identity, "acquireTime": now, "leaseTransitions": transitions}}),
            );
        }
        json_patch::merge(
            &mut lease,
            &json!({"spec": {"renewTime": now, "leaseDurationSeconds": self.duration.as_secs_f64().ceil() as u64}}),
        );
        lease
    }

    /// Returns whether it is ours.
    fn see(&mut self, lease: Value) -> bool {
        let since = self
            .seen
            .take()
            .filter(|(known, _)| known["spec"] == lease["spec"])
            .map_or_else(Instant::now, |(_, since)| since);
        holder(&self.seen.insert((lease, since)).0) == self.identity
    }
}
