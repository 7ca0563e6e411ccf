//! Whether an applied object is ready for use, by KubeFleet's rules.

use fleet_rules::ResourceId;
use fleet_rules::json::{items, text};
use fleet_rules::modules::{is_code, is_module};
use serde_json::Value;

use crate::modules;

#[derive(Clone, Debug, PartialEq)]
pub enum Availability {
    Available,
    /// Holds what is lacking.
    NotYet(String),
    /// Waiting will not help, for this reason.
    Failed(String),
    NotTrackable,
}

pub fn of(object: &Value) -> Availability {
    let (id, spec, status) = (ResourceId::of(object), &object["spec"], &object["status"]);
    if is_module(&id) {
        return modules::availability(object);
    } else if is_code(&id) {
        return Availability::Available;
    } else if id.version != "v1" {
        return Availability::NotTrackable;
    }
    let count = |field: &str| status[field].as_i64().unwrap_or_default();
    let replicas = spec["replicas"].as_i64().unwrap_or(1);
    let condition =
        |name: &str| items(&status["conditions"]).iter().find(|it| it["type"] == name).unwrap_or(&Value::Null);
    let when =
        |holds: bool, lacking: String| if holds { Availability::Available } else { Availability::NotYet(lacking) };
    let when_current =
        |holds: bool, lacking: String| match count("observedGeneration") == object["metadata"]["generation"] {
            true => when(holds, lacking),
            false => when(false, "its controller has not seen the latest change yet".into()),
        };
    let pods = |wanted: i64, updated: i64, available: i64| {
        format!("of {wanted} wanted Pods, {updated} are up to date and {available} available")
    };
    match id.group_kind() {
        ("apps", "Deployment") => {
            let [updated, available, unavailable] =
                ["updatedReplicas", "availableReplicas", "unavailableReplicas"].map(count);
            let lacking = format!("{}, with {unavailable} not ready", pods(replicas, updated, available));
            when_current(updated == replicas && available == replicas && unavailable == 0, lacking)
        }
        ("apps", "StatefulSet") => {
            let [updated, available] = ["updatedReplicas", "availableReplicas"].map(count);
            let is_rolled_out =
                count("currentReplicas") == updated && status["currentRevision"] == status["updateRevision"];
            when_current(available == replicas && is_rolled_out, pods(replicas, updated, available))
        }
        ("apps", "DaemonSet") => {
            let [wanted, updated, available] =
                ["desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable"].map(count);
            when_current(
                available == wanted && count("currentNumberScheduled") == updated,
                pods(wanted, updated, available),
            )
        }
        ("", "Service") => match text(&spec["type"]) {
            "" | "ClusterIP" | "NodePort" => {
                when(!text(&spec["clusterIPs"][0]).is_empty(), "it has no address yet".into())
            }
            "LoadBalancer" => {
                let has = |field: &str| !text(&status["loadBalancer"]["ingress"][0][field]).is_empty();
                when(has("ip") || has("hostname"), "its load balancer has no address yet".into())
            }
            _ => Availability::NotTrackable,
        },
        ("apiextensions.k8s.io", "CustomResourceDefinition") => when(
            ["Established", "NamesAccepted"].iter().all(|name| condition(name)["status"] == "True"),
            "it is not established yet".into(),
        ),
        ("policy", "PodDisruptionBudget") => {
            let expected = if count("disruptionsAllowed") > 0 {
                ["True", "SufficientPods"]
            } else {
                ["False", "InsufficientPods"]
            };
            let reported = ["status", "reason"].map(|field| text(&condition("DisruptionAllowed")[field]));
            when_current(reported == expected, "its controller has not counted its Pods".into())
        }
        ("", "Namespace" | "Secret" | "ConfigMap" | "ServiceAccount" | "LimitRange" | "ResourceQuota")
        | ("rbac.authorization.k8s.io", "Role" | "ClusterRole" | "RoleBinding" | "ClusterRoleBinding")
        | ("networking.k8s.io", "NetworkPolicy" | "IngressClass")
        | ("storage.k8s.io", "StorageClass" | "CSIDriver" | "CSINode" | "CSIStorageCapacity")
        | ("apps", "ControllerRevision")
        | ("scheduling.k8s.io", "PriorityClass") => Availability::Available,
        _ => Availability::NotTrackable,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn judged(api_version: &str, kind: &str, spec: Value, status: Value) -> Availability {
        of(
            &json!({"apiVersion": api_version, "kind": kind, "metadata": {"generation": 2}, "spec": spec, "status": status}),
        )
    }

    #[test]
    fn each_count_of_a_workload_can_make_it_unavailable() {
        let stateful = json!({"availableReplicas": 1, "currentReplicas": 1, "updatedReplicas": 1, "currentRevision": 1, "updateRevision": 1});
        let daemons = json!({"desiredNumberScheduled": 1, "numberAvailable": 1, "currentNumberScheduled": 1, "updatedNumberScheduled": 1});
        let deployed = json!({"availableReplicas": 1, "updatedReplicas": 1, "unavailableReplicas": 0});
        for (kind, mut ready) in [("Deployment", deployed), ("StatefulSet", stateful), ("DaemonSet", daemons)] {
            ready["observedGeneration"] = json!(2);
            assert_eq!(judged("apps/v1", kind, json!({}), ready.clone()), Availability::Available);
            for field in ready.as_object().unwrap().keys() {
                let mut status = ready.clone();
                status[field] = json!(7);
                assert!(
                    matches!(judged("apps/v1", kind, json!({}), status), Availability::NotYet(_)),
                    "{kind} {field}"
                );
            }
        }
    }

    #[test]
    fn only_known_kinds_and_types_are_tracked() {
        for (api_version, kind, spec) in [
            ("batch/v1", "Job", json!({})),
            ("v1", "Service", json!({"type": "ExternalName"})),
            ("example.com/v1", "Deployment", json!({})),
        ] {
            assert_eq!(judged(api_version, kind, spec, json!({})), Availability::NotTrackable);
        }
        assert_eq!(judged("v1", "Service", json!({"clusterIPs": ["None"]}), json!({})), Availability::Available);
    }
}
