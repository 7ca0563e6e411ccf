//! Removes a consumer's slices that belong to no Work, as after a rebuild of the hub. They would keep dead endpoints in
//! use.

use fleet_rules::json::text;
use serde::Deserialize;
use wasmfleet_sdk::{Api, MetaExt, Metadata, ObjectMeta, Result, View, log};

use crate::keys::{DISPATCHER, SERVICE_NAME, SLICE_MANAGER, SOURCE, WORK_NAME};
use crate::mcs::Reference;
use crate::member::{Cluster, Member};
use crate::work::{Work, works_of};

#[derive(Deserialize)]
struct Imported {
    metadata: ObjectMeta,
}

impl View for Imported {
    const FIELDS: &[&str] = &["/metadata/annotations"];
}

/// A missing Work may only be late, so a copy goes only once its provider says that the original has gone.
pub fn remove(service: &Work, consumer: &Member) -> Result<()> {
    if Reference::on(&service.metadata).is_none() || consumer.lacks_slices() {
        return Ok(());
    }
    let metadata = &service.manifest()["metadata"];
    let slices_on = |member: &Member| {
        let slices = Api::untyped("discovery.k8s.io/v1", "EndpointSlice").within(Some(text(&metadata["namespace"])));
        member.spec.connect().map(|cluster| slices.on(&cluster))
    };
    let (copies, works) = (slices_on(consumer)?, works_of(consumer.name()));
    let selector = format!("{SERVICE_NAME}={},{SLICE_MANAGER}={DISPATCHER}", text(&metadata["name"]));
    for Imported { metadata: copy } in copies.list_view(&selector)? {
        let (Some(work), Some(source)) = (copy.annotation(WORK_NAME), copy.annotation(SOURCE)) else { continue };
        let Some(original) = copy.name().strip_prefix(&format!("{source}-")) else { continue };
        if works.clone().wake_on(&[]).get_view::<Metadata>(work)?.is_some() {
            continue;
        }
        let provider = Api::<Cluster>::all().get_view::<Member>(source)?;
        let Some(provider) = provider.filter(|provider| provider.spec.is_push() && provider.is_ready()) else {
            continue;
        };
        let originals = slices_on(&provider)?.wake_on(&[]);
        if originals.get_view::<Metadata>(original)?.is_none()
            && originals.live().get_view::<Metadata>(original)?.is_none()
        {
            copies.delete(&copy).send()?;
            log::info(format!("deleted the slice {} on {}, whose original has gone", copy.name(), consumer.name()));
        }
    }
    Ok(())
}
