//! One Lease, held by client-go's rules so that its holders and ours exclude each other.
//!
//! The crates for this compare clocks across machines, and do not say until when a term is safe, which a fence needs.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease as LeaseObject, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{Cluster, Error, Objects, Result};

pub struct Lease {
    cluster: Arc<Cluster>,
    namespace: String,
    pub name: String,
    identity: String,
    duration: Duration,
    seen: Option<Seen>,
}

/// The latest state of the Lease that this host knows.
struct Seen {
    lease: LeaseObject,
    /// When its spec was first seen like this. No other machine's clock is believed.
    since: Instant,
}

fn holder(lease: &LeaseObject) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

impl Seen {
    fn after(earlier: Option<Self>, lease: LeaseObject, now: Instant) -> Self {
        let since = earlier.filter(|earlier| earlier.lease.spec == lease.spec).map_or(now, |earlier| earlier.since);
        Self { lease, since }
    }

    fn excludes(&self, identity: &str, now: Instant) -> bool {
        let seconds = self.lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or_default();
        let has_expired = now - self.since >= Duration::from_secs(seconds.try_into().unwrap_or_default());
        !has_expired && !["", identity].contains(&holder(&self.lease))
    }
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
        self.seen.as_ref().map_or("", |seen| holder(&seen.lease))
    }

    async fn api(&self) -> Result<Objects> {
        Ok(self.cluster.objects("coordination.k8s.io/v1", "Lease", Some(&self.namespace)).await?.unfenced())
    }

    /// Takes or renews it. False means that another holds it.
    pub async fn hold(&mut self) -> Result<bool> {
        let api = self.api().await?;
        if let Some(seen) = &self.seen
            && holder(&seen.lease) == self.identity
        {
            match api.replace(&self.renewed(seen.lease.clone())).await {
                Err(error) if matches!(error.code(), Some(404 | 409)) => {}
                renewed => return self.see_written(renewed?),
            }
        }
        let live: Option<LeaseObject> = api.get(&self.name).await?;
        if let Some(live) = live.clone() {
            self.seen = Some(Seen::after(self.seen.take(), live, Instant::now()));
        }
        // This also holds for a Lease that has been deleted, since its holder may not know yet.
        if self.seen.as_ref().is_some_and(|seen| seen.excludes(&self.identity, Instant::now())) {
            return Ok(false);
        }
        let taken = match live {
            Some(live) => api.replace(&self.renewed(live)).await,
            None => self.create(&api).await,
        };
        self.see_written(taken?)
    }

    /// Lets the next holder in at once.
    pub async fn release(&mut self) -> Result<()> {
        let api = self.api().await?;
        let live: Option<LeaseObject> = api.get(&self.name).await?;
        let Some(mut lease) = live.filter(|lease| holder(lease) == self.identity) else { return Ok(()) };
        let spec = lease.spec.get_or_insert_default();
        spec.holder_identity = Some(String::new());
        spec.lease_duration_seconds = Some(1);
        self.see_written(api.replace(&json!(lease)).await?).map(drop)
    }

    async fn create(&self, api: &Objects) -> Result<Value> {
        let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        let lease = self.renewed(LeaseObject { metadata, spec: None });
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

    fn renewed(&self, mut lease: LeaseObject) -> Value {
        let now = MicroTime(Timestamp::now());
        let is_ours = holder(&lease) == self.identity;
        let spec: &mut LeaseSpec = lease.spec.get_or_insert_default();
        if !is_ours {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |before| before.saturating_add(1)));
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(self.duration.as_secs_f64().ceil() as i32);
        json!(lease)
    }

    /// Records the Lease that a write returned, and returns whether it is ours.
    fn see_written(&mut self, written: Value) -> Result<bool> {
        let lease =
            serde_json::from_value(written).map_err(|error| Error::Other(format!("cannot read a Lease: {error}")))?;
        self.seen = Some(Seen::after(self.seen.take(), lease, Instant::now()));
        Ok(self.holder() == self.identity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lease(holder: &str, renewed: &str) -> LeaseObject {
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": renewed});
        serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn anothers_lease_expires_by_our_own_clock_from_when_it_last_changed() {
        let mut seen = None;
        let mut excludes_after = async |seconds, lease| {
            tokio::time::advance(Duration::from_secs(seconds)).await;
            let next = Seen::after(seen.take(), lease, Instant::now());
            seen.insert(next).excludes("us", Instant::now())
        };
        let (long_ago, far_ahead) = ("2001-01-01T00:00:00.000000Z", "2999-01-01T00:00:00.000000Z");
        assert!(excludes_after(0, lease("other", long_ago)).await);
        assert!(excludes_after(14, lease("other", far_ahead)).await);
        assert!(excludes_after(14, lease("other", far_ahead)).await);
        assert!(!excludes_after(1, lease("other", far_ahead)).await);
        assert!(!excludes_after(0, lease("", far_ahead)).await && !excludes_after(0, lease("us", far_ahead)).await);
    }
}
