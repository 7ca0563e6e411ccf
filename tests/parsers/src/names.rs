//! The patterns of `skippedPropagatingAPIs`, and the names of images.

use fastrand::Rng;
use fleet_rules::hub::exclusions::{ApiPattern, Exclusions};

use crate::inputs::{mistyped, pick, regex};

pub fn api_pattern(rng: &mut Rng) -> String {
    let parts = [
        pick(rng, &["", "apps/", "apps/", "x.k8s.io /", "*.k8s.io/", "Apps/"]),
        pick(rng, &["v1/", "v1/", "v2beta1/", "v*/"]),
        pick(rng, &["Pod", "Pod, Job", "Pod Job", "pods", "Pod*"]),
    ];
    let text = parts[..rng.usize(1..=3)].concat().trim_end_matches('/').into();
    mistyped(rng, text)
}

pub fn check_api_pattern(text: &str) -> bool {
    let tight = regex!(r"\s*([/,])\s*").replace_all(text.trim(), "$1");
    let grammar = regex!(
        r"(?x)^(?: v1 | (?<group>[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*) (/(?<version>v([-a-z0-9]*[a-z0-9])?))? )
        (/(?<kinds>[A-Z]([-A-Za-z0-9]*[A-Za-z0-9])?(,[A-Z]([-A-Za-z0-9]*[A-Za-z0-9])?)*))?$"
    );
    let expected = grammar.captures(&tight).and_then(|found| {
        let part = |name| found.name(name).map(|part| part.as_str());
        match (part("group"), part("version"), part("kinds")) {
            (Some(_), None, Some(_)) | (Some("v1"), Some(_), None) => None,
            (Some(group), version, kinds) => Some((format!("{group}/{}", version.unwrap_or("v9")), kinds)),
            (None, _, kinds) => Some(("v1".into(), kinds)),
        }
    });
    let ours = ApiPattern::try_from(text.to_owned()).ok();
    assert_eq!(ours.is_some(), expected.is_some(), "whether it is a pattern");
    let Some((pattern, (api_version, kinds))) = ours.zip(expected) else { return false };
    let allowed = Exclusions { allowed_apis: vec![pattern], skipped_apis: vec![], skipped_namespaces: vec![] };
    for kind in kinds.unwrap_or("Any").split(',') {
        assert!(!allowed.skips_kind(&api_version, kind) && allowed.skips_kind("Other/v1", kind));
    }
    assert_eq!(allowed.skips_kind(&api_version, "other"), kinds.is_some());
    true
}

pub fn image(rng: &mut Rng) -> String {
    let text = [
        pick(rng, &["", "", "docker.io/", "index.docker.io/", "localhost/", "host:5000/", "r.test/", "Host/"]),
        pick(rng, &["app", "team/app", "library/app", "a.b"]),
        pick(rng, &["", ":1.2", ":V1", &format!("@sha256:{}", "a".repeat(64))]),
    ]
    .concat();
    mistyped(rng, text)
}

pub fn check_image(text: &str) -> bool {
    let (registry, rest) = fleet_rules::images::split(text);
    // A repository is in lower case, so Docker and containerd take this for a host. oci-client does not.
    if let Some((host, path)) = text.split_once('/').filter(|(host, _)| host.contains(char::is_uppercase)) {
        assert_eq!((registry, rest.as_str()), (host, path));
        return true;
    }
    let Ok(expected) = text.parse::<oci_client::Reference>() else { return false };
    assert_eq!((registry, rest.split([':', '@']).next()), (expected.registry(), Some(expected.repository())));
    true
}
