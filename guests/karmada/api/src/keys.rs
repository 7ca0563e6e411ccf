//! Karmada's labels, annotations, finalizers and names.

pub const MCS_ID: &str = "multiclusterservice.karmada.io/permanent-id";
pub const MCS_NAMESPACE: &str = "multiclusterservice.karmada.io/namespace";
pub const MCS_NAME: &str = "multiclusterservice.karmada.io/name";
pub const MANAGED: &str = "karmada.io/managed";
pub const WORK_ID: &str = "work.karmada.io/permanent-id";
pub const OLD_WORK_ID: &str = "work.karmada.io/uid";
pub const WORK_NAMESPACE: &str = "work.karmada.io/namespace";
pub const WORK_NAME: &str = "work.karmada.io/name";
pub const SOURCE: &str = "endpointslice.karmada.io/provision-cluster";
pub const CONFLICT: &str = "work.karmada.io/conflict-resolution";
pub const TEMPLATE_UID: &str = "resourcetemplate.karmada.io/uid";
pub const LABEL_RECORD: &str = "resourcetemplate.karmada.io/managed-labels";
pub const ANNOTATION_RECORD: &str = "resourcetemplate.karmada.io/managed-annotations";
pub const INSTRUCTION: &str = "propagation.karmada.io/instruction";
pub const SUPPRESSED: &str = "suppressed";
/// Who wants a collected Work, as a dot-separated set.
pub const COLLECTORS: &str = "endpointslice.karmada.io/managed-by";
pub const OUR_COLLECTOR: &str = "MultiClusterService";

/// wasmfleet's annotation on a Work. It says what to do if the member already has its own Service.
pub const MEMBERS_OWN: &str = "wasmfleet.dev/members-own";
/// wasmfleet's annotation on a member's object. It says whether we created the object or adopted it.
pub const CREATED: &str = "wasmfleet.dev/created";

pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
pub const SLICE_MANAGER: &str = "endpointslice.kubernetes.io/managed-by";
pub const DISPATCHER: &str = "endpointslice-dispatch-controller.karmada.io";
pub const SERVICE_IMPORTER: &str = "endpointslice-controller.karmada.io";

pub const MCS_FINALIZER: &str = "karmada.io/multiclusterservice-controller";
pub const EXECUTION_FINALIZER: &str = "karmada.io/execution-controller";
pub const DISPATCH_FINALIZER: &str = "karmada.io/mcs-endpointslice-dispatch-controller";
pub const CLUSTER_FINALIZER: &str = "karmada.io/cluster-controller";
/// Karmada puts it on markers and can fail to take it off. We only take it off.
pub const OLD_COLLECT_FINALIZER: &str = "karmada.io/mcs-endpointslice-collect-controller";

const EXECUTION_SPACE_PREFIX: &str = "karmada-es-";

/// The hub's namespace for a member's Works.
pub fn execution_space(cluster: &str) -> String {
    format!("{EXECUTION_SPACE_PREFIX}{cluster}")
}

pub fn cluster_of(namespace: &str) -> Option<&str> {
    namespace.strip_prefix(EXECUTION_SPACE_PREFIX)
}

pub fn work_name(cluster: &str, kind: &str, namespace: &str, name: &str) -> String {
    let name = name.replace(':', ".").to_lowercase();
    let input = format!("{cluster}/{namespace}-{name}-{kind}").to_lowercase();
    let fnv1a = input.bytes().fold(2_166_136_261u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(16_777_619));
    let digits: String =
        fnv1a.to_string().bytes().map(|digit| char::from(b"456789bcdf"[usize::from(digit - b'0')])).collect();
    format!("{name}-{digits}")
}

/// A random UUID.
pub fn new_id() -> String {
    let mut bytes = wasmfleet_sdk::random::<16>();
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_names_are_karmadas_and_differ_between_clusters() {
        for (cluster, kind, name, expected) in [
            ("member1", "Service", "nginx", "nginx-747b6dfdff"),
            ("member2", "Service", "nginx", "nginx-697df8685d"),
            ("member1", "MultiClusterService", "nginx", "nginx-8455bd8944"),
            ("member2", "MultiClusterService", "nginx", "nginx-584956cd9c"),
            ("member1", "EndpointSlice", "nginx-abcde", "nginx-abcde-7f67dccd67"),
        ] {
            assert_eq!(work_name(cluster, kind, "default", name), expected);
        }
    }
}
