//! The member's namespaces, so that the hub knows where a ResourcePlacement can go.

use fleet_rules::V1BETA1;
use fleet_v1beta1::member::{MemberStatus, NAMESPACES_COLLECTED};
use k8s_openapi::api::core::v1::Namespace;
use wasmfleet_sdk::conditions::{Stamp, Status};
use wasmfleet_sdk::{Api, MetaExt, Metadata, Result};

const MAX_LISTED: usize = 200;

pub fn collect(status: &mut MemberStatus, stamp: &Stamp) -> Result<()> {
    let namespaces = Api::<Namespace>::all().cached().list_view::<Metadata>("")?;
    let entry = |Metadata { metadata }: &Metadata| {
        let owner = metadata.owner_references.iter().flatten().find(|owner| V1BETA1.applied_works.is_kind_of(owner));
        (metadata.name().to_owned(), owner.map(|owner| owner.name.clone()).unwrap_or_default())
    };
    let mut entries: Vec<_> = namespaces.iter().filter(|it| !it.metadata.is_deleting()).map(entry).collect();
    // The placed ones come first, so that they are never the ones left out.
    entries.sort_by_key(|(_, work)| work.is_empty());
    let (holds, reason, message) = match entries.len() {
        ..=MAX_LISTED => (Status::True, "Succeeded", "All namespaces are listed".into()),
        count => (Status::False, "Degraded", format!("Only {MAX_LISTED} of {count} namespaces are listed")),
    };
    status.namespaces = entries.into_iter().take(MAX_LISTED).collect();
    stamp.set(&mut status.conditions, NAMESPACES_COLLECTED, holds, reason, &message);
    Ok(())
}
