//! What the current API's rollouts wait for: Deployments that get ready, approvals, and users who start runs.

use serde_json::{Value, json};

use super::api::Api;
use super::ground::Ground;
use super::model::{MEMBERS, STAGED};
use crate::support::fleet::reported;
use crate::support::kube::{DEPLOYMENT, key_of};
use crate::support::v1beta1::{CLUSTER_REQUEST, CLUSTER_RUN, CLUSTER_STRATEGY, MEMBER, PLACEMENT};
use crate::support::{condition, items, until};
use crate::v1beta1::named;

impl Ground {
    /// Plays the members' Deployment controllers, and the approver. A rollout stays under way until this is called.
    pub async fn let_rollouts_go_on(&self) {
        if self.model.api == Api::V1alpha1 {
            return;
        }
        for cluster in MEMBERS.map(|member| self.cluster(member)) {
            for deployment in cluster.list(DEPLOYMENT, None).await {
                let generation = &deployment["metadata"]["generation"];
                if deployment["status"]["observedGeneration"] != *generation {
                    let ready = json!({"observedGeneration": generation, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
                    let _may_have_gone = cluster.try_patch_status(DEPLOYMENT, &key_of(&deployment), ready).await;
                }
            }
        }
        for request in self.hub().list(CLUSTER_REQUEST, None).await.iter().filter(|it| it["status"].is_null()) {
            let approved = json!({"conditions": [reported("Approved", "True", 1)]});
            let _may_have_gone = self.hub().try_patch_status(CLUSTER_REQUEST, &key_of(request), approved).await;
        }
    }

    /// Starts a run of the staged placement and returns true, or else deletes the one that there is, finished or not.
    pub async fn start_or_delete_run(&self) -> bool {
        let hub = self.hub();
        if !hub.get(CLUSTER_RUN, STAGED).await.is_null() {
            hub.delete_if_present(CLUSTER_RUN, STAGED).await;
            return false;
        }
        let stages = MEMBERS.map(
            |name| json!({"name": name, "labelSelector": named(&[name]), "afterStageTasks": [{"type": "Approval"}]}),
        );
        hub.put(CLUSTER_STRATEGY, STAGED, json!({"spec": {"stages": stages}})).await;
        let spec = json!({"placementName": STAGED, "stagedRolloutStrategyName": STAGED, "state": "Run"});
        hub.create(CLUSTER_RUN, STAGED, json!({"spec": spec})).await;
        true
    }

    /// The staged placement is as the model predicts only after a run that no edit has overtaken.
    pub async fn finish_a_run(&self) {
        let Some(placement) = self.model.placements.get(STAGED).filter(|_| self.model.api == Api::V1beta1) else {
            return;
        };
        for member in MEMBERS {
            self.hub().until_condition(MEMBER, member, "Joined=True").await;
        }
        let has_picked_all = |found: &Value| {
            let picked =
                items(&found["status"]["placementStatuses"]).iter().filter_map(|it| it["clusterName"].as_str());
            let scheduled = condition(&found["status"], "ClusterResourcePlacementScheduled");
            scheduled["status"] == "True"
                && scheduled["observedGeneration"] == found["metadata"]["generation"]
                && picked.eq(placement.members.iter().copied())
        };
        until("the staged placement's members", async || self.hub().get(PLACEMENT, STAGED).await, has_picked_all).await;
        until("a new run", async || self.start_or_delete_run().await, |is_new| *is_new).await;
        let look = async || {
            self.let_rollouts_go_on().await;
            self.hub().get(CLUSTER_RUN, STAGED).await["status"].take()
        };
        until("the run to succeed", look, |status| condition(status, "Succeeded")["status"] == "True").await;
    }
}
