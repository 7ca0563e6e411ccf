//! The images in a workload, and their full names.

use serde_json::Value;

/// The JSON pointer of each container's image.
pub fn pointers(object: &Value) -> Vec<String> {
    let group = crate::split_api_version(object["apiVersion"].as_str().unwrap_or_default()).0;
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
    let is_host = |first: &str| first == "localhost" || first.contains(|c: char| ".:".contains(c) || c.is_uppercase());
    match image.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or(("docker.io", image)) {
        ("docker.io" | "index.docker.io", name) => {
            ("docker.io", if name.contains('/') { name.into() } else { format!("library/{name}") })
        }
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
        assert_eq!(["Host/app", "index.docker.io/app"].map(full), ["Host app", "docker.io library/app"]);
    }
}
