//! Registering a member for the modules in which the hub calls the member. Each gets an identity of its own there.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use wasmfleet_clusters::Cluster;

use super::HUB_NAMESPACE;
use super::credentials::{self, Account, Server, put};
use crate::commands::run::DEFAULT_NAMESPACE;

const RBAC: &str = "rbac.authorization.k8s.io";
const MAX_CLUSTER_NAME_LENGTH: usize = 48;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Feature {
    /// A Cluster. The hub may then change the member's Services and EndpointSlices, and create namespaces
    MultiClusterService,
    /// A ServiceCluster. The hub may then read the member's version
    ServiceCluster,
}

impl Feature {
    fn account(self) -> Account {
        let name = match self {
            Self::MultiClusterService => "wasmfleet-hub-multi-cluster-service",
            Self::ServiceCluster => "wasmfleet-hub-service-cluster",
        };
        Account { namespace: DEFAULT_NAMESPACE, name: name.into() }
    }

    pub fn member_resources(self) -> Vec<Value> {
        let all = ["get", "list", "watch", "create", "update", "delete"];
        let rules = match self {
            Self::MultiClusterService => json!([
                {"apiGroups": [""], "resources": ["services"], "verbs": all},
                {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": all},
                {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get", "create"]},
                {"nonResourceURLs": ["/readyz", "/healthz", "/version"], "verbs": ["get"]},
            ]),
            Self::ServiceCluster => json!([{"nonResourceURLs": ["/version"], "verbs": ["get"]}]),
        };
        let account = self.account();
        let api_version = format!("{RBAC}/v1");
        let role = json!({"apiVersion": api_version, "kind": "ClusterRole", "metadata": {"name": account.name}, "rules": rules});
        let binding = json!({
            "apiVersion": api_version,
            "kind": "ClusterRoleBinding",
            "metadata": {"name": account.name},
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": account.name},
            "subjects": [account.subject()],
        });
        account.resources().into_iter().chain([role, binding]).collect()
    }

    pub fn hub_secret(self, member: &str) -> String {
        match self {
            Self::MultiClusterService => format!("cluster-{member}"),
            Self::ServiceCluster => format!("servicecluster-{member}"),
        }
    }

    pub fn hub_record(self, member: &str, server: &Server) -> Result<Value> {
        let secret = self.hub_secret(member);
        if self == Self::ServiceCluster {
            let metadata = json!({"namespace": HUB_NAMESPACE, "name": member});
            let spec = json!({"kubeconfigSecret": {"name": secret}});
            return Ok(
                json!({"apiVersion": "kubecarrier.io/v1alpha1", "kind": "ServiceCluster", "metadata": metadata, "spec": spec}),
            );
        }
        ensure!(
            member.len() <= MAX_CLUSTER_NAME_LENGTH,
            "for multi-cluster-service, a name may have {MAX_CLUSTER_NAME_LENGTH} characters"
        );
        ensure!(
            server.tls_name.is_none(),
            "the member's kubeconfig sets tls-server-name, for which a Cluster has no field"
        );
        let spec = json!({
            "syncMode": "Push",
            "apiEndpoint": server.url,
            "secretRef": {"namespace": HUB_NAMESPACE, "name": secret},
            "insecureSkipTLSVerification": server.insecure,
        });
        Ok(
            json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": member}, "spec": spec}),
        )
    }

    pub async fn register(self, name: &str, server: &Server, hub: &Arc<Cluster>, member: &Arc<Cluster>) -> Result<()> {
        put(member, &self.member_resources()).await.context("the member")?;
        let token = self.account().token(member).await.context("the member")?;
        let secret = |entries| credentials::secret(HUB_NAMESPACE, &self.hub_secret(name), entries);
        let kubeconfig = server.kubeconfig(name, "hub", &token)?;
        let for_cluster = [("token", token.as_str()), ("caBundle", &server.ca)];
        let for_service_cluster = [("kubeconfig", kubeconfig.as_str())];
        let secret =
            if self == Self::ServiceCluster { secret(&for_service_cluster[..]) } else { secret(&for_cluster[..]) };
        // The Secret first, so that the first probe finds it.
        put(hub, &[secret, self.hub_record(name, server)?]).await.context("the hub")
    }
}
