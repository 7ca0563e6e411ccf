//! The namespaces of a grant. The CRD has the same rule, so that what a description asks for fits in a Module.

use anyhow::ensure;

const MAX_NAMESPACE_LENGTH: usize = 63;

pub(super) fn check_namespaces(namespaces: &[String]) -> anyhow::Result<()> {
    for namespace in namespaces {
        let is_label = (1..=MAX_NAMESPACE_LENGTH).contains(&namespace.len())
            && namespace.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
            && !namespace.starts_with('-')
            && !namespace.ends_with('-');
        ensure!(
            is_label,
            "the namespace \"{namespace:.100}\" is not 1 to {MAX_NAMESPACE_LENGTH} lowercase letters, digits and inner \
             dashes; leave out namespaces to mean all"
        );
    }
    Ok(())
}
