//! What a member allocates to an object, or has set by its admission, and then will not let change.

use serde_json::Value;
use wasmfleet_sdk::Error;

use crate::ResourceId;
use crate::json::{items, items_mut, remove};

/// Copies those fields from `live` into `wanted`, which is about to update it.
pub fn keep(wanted: &mut Value, live: &Value) {
    match ResourceId::of(live).group_kind() {
        ("", "Service") => keep_of_service(wanted, live),
        ("", "PersistentVolumeClaim") => fill(wanted, live, &["storageClassName", "volumeName"]),
        ("", "PersistentVolume") if live["spec"]["claimRef"]["uid"].is_string() => {
            overwrite(wanted, live, &["claimRef"])
        }
        _ => {}
    }
}

fn keep_of_service(wanted: &mut Value, live: &Value) {
    let spec = wanted["spec"].clone();
    if spec["type"] != "ExternalName" && !changes_headlessness(wanted, live) {
        let addresses = ["ipFamilies", "clusterIP", "clusterIPs"];
        // An ExternalName Service has none of these yet, and the member is to choose them.
        remove(wanted, "/spec", if spec["clusterIP"] == "None" { &addresses[..1] } else { &addresses });
        overwrite(wanted, live, &addresses);
    }
    if spec["type"] == "LoadBalancer" {
        fill(wanted, live, &["loadBalancerClass"]);
        if spec["externalTrafficPolicy"] == "Local" {
            overwrite(wanted, live, &["healthCheckNodePort"]);
        }
    }
    if spec["type"] == "NodePort" || (spec["type"] == "LoadBalancer" && spec["allocateLoadBalancerNodePorts"] != false)
    {
        let is_free = |number: &&Value| items(&spec["ports"]).iter().all(|port| port["nodePort"] != **number);
        for port in items_mut(wanted, "/spec/ports").iter_mut().filter(|port| port["nodePort"].is_null()) {
            let same = items(&live["spec"]["ports"]).iter().find(|other| other["name"] == port["name"]);
            if let (Some(port), Some(allocated)) =
                (port.as_object_mut(), same.and_then(|it| it.get("nodePort")).filter(is_free))
            {
                port.insert("nodePort".into(), allocated.clone());
            }
        }
    }
}

/// Whether the Service would become or stop being headless, which no update can do. The API server even accepts an
/// update that omits `clusterIP: None`, and keeps the Service headless.
pub fn changes_headlessness(wanted: &Value, live: &Value) -> bool {
    let is_headless = |service: &Value| service["spec"]["clusterIP"] == "None";
    ResourceId::of(live).group_kind() == ("", "Service")
        && [wanted, live].iter().all(|service| service["spec"]["type"] != "ExternalName")
        && is_headless(wanted) != is_headless(live)
}

/// After a refused create, takes out the addresses and families of the hub's network that the member's does not have.
/// Returns whether another try is worth it.
pub fn drop_refused(object: &mut Value, refusal: &Error) -> bool {
    if refusal.code() != Some(422) || ResourceId::of(object).group_kind() != ("", "Service") {
        return false;
    }
    let (before, message) = (object["spec"].clone(), refusal.to_string());
    if message.contains("spec.ipFamilies") {
        remove(object, "/spec", &["ipFamilies"]);
    }
    if (message.contains("spec.ipFamilies") || message.contains("spec.clusterIPs")) && before["clusterIP"] != "None" {
        remove(object, "/spec", &["clusterIP", "clusterIPs"]);
    }
    object["spec"] != before
}

/// Takes these fields of the spec from `live`, where it has them.
fn overwrite(wanted: &mut Value, live: &Value, fields: &[&str]) {
    for field in fields {
        if let (Some(value), Some(Value::Object(spec))) = (live["spec"].get(field), wanted.get_mut("spec")) {
            spec.insert((*field).into(), value.clone());
        }
    }
}

/// As [`overwrite`], for those that `wanted` leaves open.
pub(super) fn fill(wanted: &mut Value, live: &Value, fields: &[&str]) {
    let open: Vec<_> = fields.iter().copied().filter(|field| wanted["spec"][field].is_null()).collect();
    overwrite(wanted, live, &open);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn kept(wanted: Value, live: Value) -> Value {
        let mut wanted = json!({"spec": wanted});
        keep(&mut wanted, &json!({"apiVersion": "v1", "kind": "Service", "spec": live}));
        wanted["spec"].take()
    }

    #[test]
    fn a_service_keeps_what_the_member_gave_it_while_its_type_needs_that() {
        let live = json!({
            "type": "LoadBalancer", "clusterIP": "fd00::1", "ipFamilies": ["IPv6"], "loadBalancerClass": "local",
            "ports": [{"name": "a", "port": 80, "nodePort": 30001}],
        });
        let wanted = json!({"type": "LoadBalancer", "ipFamilies": ["IPv4"], "ports": [{"name": "a", "port": 80}]});
        assert_eq!(kept(wanted, live.clone()), live);
        assert_eq!(
            kept(json!({"type": "ClusterIP", "ports": [{"name": "a"}]}), live.clone()),
            json!({"type": "ClusterIP", "clusterIP": "fd00::1", "ipFamilies": ["IPv6"], "ports": [{"name": "a"}]})
        );
        assert_eq!(kept(json!({"type": "ExternalName"}), live), json!({"type": "ExternalName"}));
    }

    #[test]
    fn a_node_port_that_a_user_has_moved_to_another_port_is_not_kept_twice() {
        let wanted = json!({"type": "NodePort", "ports": [{"name": "a"}, {"name": "b", "nodePort": 30001}]});
        assert_eq!(kept(wanted.clone(), json!({"ports": [{"name": "a", "nodePort": 30001}]})), wanted);
    }
}
