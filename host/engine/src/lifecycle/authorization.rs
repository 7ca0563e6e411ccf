//! Asks the API servers whether the host's own RBAC allows what a module is granted.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use wasmfleet_clusters::{Backoff, Cluster, Result};

use crate::api::{ADMISSION, Identity, RevisionSpec};
use crate::api::{Action, Connection, HttpRule, Place, Rule};
use crate::context::HostContext;
use crate::revision::Revision;

const MAX_REVIEWS: usize = 2000;

/// The actions that the host may not do, or why that is not known. None until the first answer.
pub(super) type Refusals = Option<Result<BTreeSet<String>>>;

/// Dropping it ends the check.
pub(super) struct AuthorizationCheck {
    refusals: watch::Receiver<Refusals>,
    _task: AbortOnDropHandle<()>,
}

impl AuthorizationCheck {
    pub fn start(host: Arc<HostContext>, revision: Arc<Revision>) -> Self {
        let (sender, refusals) = watch::channel(None);
        Self { refusals, _task: AbortOnDropHandle::new(tokio::spawn(review_until_allowed(host, revision, sender))) }
    }

    pub fn refusals(&self) -> Refusals {
        self.refusals.borrow().clone()
    }
}

/// Asks again until all is allowed, and then no more, so that a sound host sends nothing.
async fn review_until_allowed(host: Arc<HostContext>, revision: Arc<Revision>, refusals: watch::Sender<Refusals>) {
    let backoff = Backoff { first: Duration::from_millis(500), longest: host.options.recheck_period };
    for tries in 1.. {
        let refused = review(&host, &revision).await;
        let settled = refused.as_ref().is_ok_and(BTreeSet::is_empty);
        refusals.send_replace(Some(refused));
        if settled {
            return;
        }
        backoff.wait(tries).await;
    }
}

async fn review(host: &HostContext, revision: &Revision) -> Result<BTreeSet<String>> {
    let mut asked = BTreeSet::new();
    let mut refused = BTreeSet::new();
    for rule in &needed(&revision.spec) {
        let cluster = host.clusters.get(rule.cluster.as_deref())?;
        let reviews = cluster.objects("authorization.k8s.io/v1", "SelfSubjectAccessReview", None).await?;
        for action in rule.actions().into_iter().flat_map(with_implied) {
            if asked.len() >= MAX_REVIEWS || !asked.insert(action.to_string()) {
                continue;
            }
            let Action { verb, group, resource, subresource, namespace, name, .. } = action;
            let attributes = json!({
                "verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace, "name": name,
            });
            if reviews.create(&json!({"spec": {"resourceAttributes": attributes}})).await?["status"]["allowed"] != true
            {
                refused.insert(action.to_string());
            }
        }
    }
    Ok(refused)
}

fn needed(spec: &RevisionSpec) -> Vec<Rule> {
    // Behind a connection there is any number of clusters, each with RBAC of its own.
    let direct = spec.permissions.iter().filter(|rule| rule.connection.is_none()).cloned();
    let for_connections = spec.connections.iter().map(Connection::secret_access);
    direct.chain(for_connections).chain(spec.http.iter().flat_map(HttpRule::secret_access)).collect()
}

/// What a host needs in its own cluster to run this revision, as one rule for each action.
pub fn host_rules(spec: &RevisionSpec) -> Vec<Rule> {
    let mut rules = needed(spec);
    if spec.policies.iter().any(|attachment| attachment.point == ADMISSION) {
        let words = |words: &[&str]| words.iter().map(ToString::to_string).collect();
        rules.push(Rule {
            api_groups: words(&["admissionregistration.k8s.io"]),
            resources: words(&["validatingwebhookconfigurations", "mutatingwebhookconfigurations"]),
            verbs: words(&["get", "create", "update", "delete"]),
            ..Rule::default()
        });
    }
    let actions =
        rules.iter().flat_map(Rule::actions).filter(|action| action.place == Place::Local).flat_map(with_implied);
    let mut seen = BTreeSet::new();
    actions.filter(|action| seen.insert(action.to_string())).map(Rule::from).collect()
}

pub(crate) async fn own_identity(cluster: &Arc<Cluster>) -> anyhow::Result<Identity> {
    let reviews = cluster.objects("authentication.k8s.io/v1", "SelfSubjectReview", None).await?.unfenced();
    Ok(serde_json::from_value(reviews.create(&json!({})).await?["status"]["userInfo"].take())?)
}

/// The cache is filled by a list and a watch, and a repeated Event is a patch.
fn with_implied(action: Action) -> Vec<Action> {
    let implied: &[&str] = match (action.verb, action.group, action.resource) {
        _ if action.subresource.is_some() => &[],
        ("get" | "list", ..) => &["list", "watch"],
        ("create", "", "events") => &["patch"],
        _ => &[],
    };
    std::iter::once(action).chain(implied.iter().map(|verb| Action { verb, ..action })).collect()
}
