//! The images in a workload, and their full names.

use serde_json::Value;

/// The JSON pointer of each container's image.
pub fn pointers(object: &Value) -> Vec<String> {
    let group = fleet_api::split_api_version(object["apiVersion"].as_str().unwrap_or_default()).0;
    let pod = match (group, object["kind"].as_str().unwrap_or_default()) {
        ("", "Pod") => "/spec",
        ("", "ReplicationController") | ("apps", _) | ("batch", "Job") => "/spec/template/spec",
        ("batch", "CronJob") => "/spec/jobTemplate/spec/template/spec",
        _ => return Vec::new(),
    };
    let in_list = |list| {
        let count = object.pointer(&format!("{pod}/{list}")).and_then(Value::as_array).map_or(0, Vec::len);
        (0..count).map(move |index| format!("{pod}/{list}/{index}/image"))
    };
    ["initContainers", "containers", "ephemeralContainers"].into_iter().flat_map(in_list).collect()
}

/// The registry and the rest, as a container runtime reads them.
pub fn split(image: &str) -> (&str, String) {
    let named = image.split_once('/').filter(|(host, _)| host.contains(['.', ':']) || *host == "localhost");
    match named.unwrap_or(("docker.io", image)) {
        ("docker.io", name) if !name.contains('/') => ("docker.io", format!("library/{name}")),
        (registry, rest) => (registry, rest.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_is_on_docker_hub() {
        let full = |image| format!("{} {}", split(image).0, split(image).1);
        let expected = ["docker.io library/nginx:1.2", "docker.io team/app", "localhost app", "r.test:5000 a/b"];
        assert_eq!(["nginx:1.2", "team/app", "localhost/app", "r.test:5000/a/b"].map(full), expected);
    }
}
