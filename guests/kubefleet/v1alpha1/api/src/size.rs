//! What fits in a Work. An API server stores one whose status will never fit, and then refuses every report on it.

use fleet_rules::go_json::encode;
use serde_json::Value;
use wasmfleet_sdk::{Error, Result};

use crate::ResourceId;

/// etcd's default bound on one write.
const OBJECT_BYTES: usize = 1536 << 10;
const METADATA_BYTES: usize = 11 << 10;
/// A manifest's entries in the annotations and the status, without its names and its message.
const ENTRY_BYTES: usize = 315;
/// Failure messages get this much each, and share some more.
pub const MESSAGE_BYTES_EACH: usize = 100;
pub const MESSAGE_BYTES_SHARED: usize = 48 << 10;

pub fn check<'a>(manifests: impl IntoIterator<Item = &'a Value>) -> Result<()> {
    let sizes: Vec<_> =
        manifests.into_iter().map(|manifest| (encode(manifest).len(), ResourceId::of(manifest))).collect();
    // The kind is counted twice, as an estimate for the resource name.
    let entry = |id: &ResourceId| {
        ENTRY_BYTES + MESSAGE_BYTES_EACH + id.kind.len() + id.identity().map(str::len).iter().sum::<usize>()
    };
    let needed =
        METADATA_BYTES + MESSAGE_BYTES_SHARED + sizes.iter().map(|(bytes, id)| bytes + entry(id)).sum::<usize>();
    if needed <= OBJECT_BYTES {
        return Ok(());
    }
    match sizes.iter().max() {
        None => Ok(()),
        Some((bytes, largest)) => Err(Error::new(format!(
            "the selection is too large for one Work: with their status, its {} objects have a size of {} KiB, and the limit \
             is {} KiB. The largest is {largest}, with {} KiB",
            sizes.len(),
            needed.div_ceil(1024),
            OBJECT_BYTES / 1024,
            bytes.div_ceil(1024),
        ))),
    }
}
