//! Warns of what looks like a slip in a revision's permissions, before the host has to find it out.

use std::collections::BTreeSet;
use std::sync::Arc;

use wasmfleet_clusters::{Catalog, Cluster, Reads};
use wasmfleet_engine::Rule;
use wasmfleet_engine::api::RevisionSpec;

use crate::output::printable;

pub fn warn_of_withdrawn(before: &RevisionSpec, after: &RevisionSpec) {
    for rule in &before.permissions {
        let parts = rule.parts();
        let lost: Vec<_> = parts.iter().filter(|part| !part.is_covered_by(&after.permissions)).collect();
        for rule in if lost.len() == parts.len() { vec![rule] } else { lost } {
            eprintln!("warning: this withdraws a permission: {}", printable(&rule.to_string()));
        }
    }
    for rule in before.http.iter().filter(|rule| !rule.is_reached_by(&after.http)) {
        eprintln!("warning: this withdraws all or part of an http rule: {}", printable(&rule.to_string()));
    }
}

/// Only the host's own cluster is looked at, since the command has no way to the others.
pub async fn warn_of_unserved(cluster: &Arc<Cluster>, revision: &RevisionSpec, carried_crds: &[&str]) {
    let Ok(catalog) = cluster.discover(&Reads::untracked()).await else { return };
    for name in unserved(&revision.permissions, &catalog).iter().filter(|name| !carried_crds.contains(&name.as_str())) {
        eprintln!("warning: a permission names {}, which this cluster does not serve", printable(name));
    }
}

/// As `resource.group`. A rule's resource need only be in one of its groups.
fn unserved(rules: &[Rule], catalog: &Catalog) -> BTreeSet<String> {
    let is_served = |group: &String, plural: &str| {
        let mut served = catalog.resources.values().filter(|served| group == "*" || served.kind.group() == group);
        plural == "*" || catalog.failed_groups.contains(group) || served.any(|served| served.plural == plural)
    };
    let mut names = BTreeSet::new();
    for rule in rules.iter().filter(|rule| rule.cluster.is_none() && rule.connection.is_none()) {
        for plural in rule.resources.iter().filter_map(|resource| resource.split('/').next()) {
            if !rule.api_groups.iter().any(|group| is_served(group, plural)) {
                names.extend(
                    rule.api_groups.iter().map(|group| format!("{plural}.{group}").trim_end_matches('.').to_owned()),
                );
            }
        }
    }
    names
}
