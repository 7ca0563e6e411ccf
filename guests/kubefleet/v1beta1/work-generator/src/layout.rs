//! Which Work holds each object. An object stays in the plain Work that has it, because KubeFleet's agent deletes one
//! that moves.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fleet_rules::go_json::encode;
use fleet_rules::{ResourceId, messages};
use fleet_v1beta1::troubles::EnvelopeId;
use fleet_v1beta1::work::Work;
use fleet_v1beta1::{MAX_OBJECT_BYTES, encoded_len};
use serde_json::Value;
use wasmfleet_sdk::{Error, MetaExt, Result};

use crate::render::{Contents, Source};
use crate::works::Names;

/// A Work takes no new object beyond this, which leaves its objects room to grow.
const FULL_BYTES: usize = 1 << 20;
/// etcd's default bound on one write, less the Work's metadata and its own conditions.
const MAX_BYTES: usize = (1536 - 64) << 10;
/// About what a manifest adds to the Work's status and annotations.
const STATUS_BYTES_EACH: usize = 620;
pub const DUPLICATE_WORDS: &str = "has more than one Work";

#[derive(Debug)]
pub struct Wanted {
    pub name: String,
    pub envelope: Option<EnvelopeId>,
    pub manifests: Vec<Value>,
}

/// Each manifest has its position in the snapshot.
#[derive(Default)]
struct Plain {
    manifests: Vec<(usize, Value)>,
    bytes: usize,
}

impl Plain {
    fn has_room(&self, bytes: usize) -> bool {
        let (bytes, count) = (self.bytes + bytes, self.manifests.len() + 1);
        count == 1 || (bytes <= FULL_BYTES && bytes + count * STATUS_BYTES_EACH <= MAX_OBJECT_BYTES)
    }

    fn add(&mut self, position: usize, manifest: Value) {
        self.bytes += encoded_len(&manifest);
        self.manifests.push((position, manifest));
    }
}

/// Fails terminally if a Work cannot hold what it must.
pub fn lay_out(contents: Contents, existing: &[Work], names: &Names) -> Result<Vec<Wanted>> {
    let mut holders = BTreeMap::new();
    for work in existing.iter().filter(|work| work.envelope().is_none()) {
        if let Some(part) = names.part_of(work.metadata.name()) {
            holders.extend(work.spec.workload.manifests.iter().map(|manifest| (identity(manifest), part)));
        }
    }
    let mut plain: BTreeMap<_, _> = (0..contents.parts).map(|part| (part, Plain::default())).collect();
    let mut wrapped = vec![Vec::new(); contents.envelopes.len()];
    let mut new = Vec::new();
    for (position, (source, manifest)) in contents.manifests.into_iter().enumerate() {
        match (source, holders.get(&identity(&manifest))) {
            (Source::Envelope(index), _) => wrapped[index].push(manifest),
            (Source::Part(_), Some(holder)) => plain.entry(*holder).or_default().add(position, manifest),
            (Source::Part(part), None) => new.push((part, position, manifest)),
        }
    }
    for (part, position, manifest) in new {
        let bytes = encoded_len(&manifest);
        let with_room = [part].into_iter().chain(plain.keys().copied()).find(|part| plain[part].has_room(bytes));
        let part = with_room.unwrap_or_else(|| plain.keys().last().map_or(0, |last| last + 1));
        plain.entry(part).or_default().add(position, manifest);
    }

    let mut wanted = Vec::new();
    for (part, Plain { mut manifests, .. }) in plain {
        manifests.sort_by_key(|(position, _)| *position);
        let manifests = manifests.into_iter().map(|(_, manifest)| manifest).collect();
        wanted.push(Wanted { name: names.plain(part), envelope: None, manifests });
    }
    for ((envelope, part), mut manifests) in contents.envelopes.into_iter().zip(wrapped) {
        manifests.sort_by_cached_key(|manifest| Reverse(encode(manifest)));
        let name = name_in(existing, &envelope)?.unwrap_or_else(|| names.envelope(part, &envelope));
        wanted.push(Wanted { name, envelope: Some(envelope), manifests });
    }
    wanted.iter().try_for_each(check_size).map(|()| wanted)
}

pub fn identity(manifest: &Value) -> [String; 4] {
    ResourceId::of(manifest).identity().map(Into::into)
}

fn name_in(existing: &[Work], envelope: &EnvelopeId) -> Result<Option<String>> {
    let carriers = existing.iter().filter(|work| work.envelope().as_ref() == Some(envelope));
    let names: Vec<_> = carriers.map(|work| work.metadata.name()).collect();
    if names.len() > 1 {
        let EnvelopeId { r#type, name, .. } = envelope;
        let cause =
            format!("{type} {name} {DUPLICATE_WORDS}: {}. Delete those that are not applied", messages::some(names));
        return Err(Error::new(cause).terminal());
    }
    Ok(names.first().map(|name| name.to_string()))
}

fn check_size(work: &Wanted) -> Result<()> {
    let bytes = encoded_len(&work.manifests) + work.manifests.len() * STATUS_BYTES_EACH;
    if bytes <= MAX_BYTES {
        return Ok(());
    }
    let largest = work.manifests.iter().max_by_key(encoded_len).map(ResourceId::of).unwrap_or_default();
    let cause = format!(
        "the Work {} is too large: with their status its objects have {} KiB, and the limit is {} KiB. Shrink the largest, \
         {largest}, or give it an envelope of its own",
        work.name,
        bytes.div_ceil(1024),
        MAX_BYTES >> 10,
    );
    Err(Error::new(cause).terminal())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(name: &str, kib: usize) -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": "x".repeat(kib << 10)})
    }

    /// Each Work is given as its name and its objects' names.
    fn laid_out(parts: &[&[(&str, usize)]], existing: &[&str]) -> Result<Vec<String>> {
        let of_part = |(part, objects): (usize, &&[(&str, usize)])| {
            objects.iter().map(|(name, kib)| (Source::Part(part), object(name, *kib))).collect::<Vec<_>>()
        };
        let manifests = parts.iter().enumerate().flat_map(of_part).collect();
        let work = |listing: &&str| {
            let mut words = listing.split(' ');
            let metadata = json!({"name": words.next()});
            let manifests: Vec<_> = words.map(|name| object(name, 0)).collect();
            serde_json::from_value(json!({"metadata": metadata, "spec": {"workload": {"manifests": manifests}}}))
                .unwrap()
        };
        let existing: Vec<_> = existing.iter().map(work).collect();
        let wanted =
            lay_out(Contents { parts: parts.len(), manifests, envelopes: vec![] }, &existing, &Names("p".into()))?;
        let listing =
            |work: Wanted| work.manifests.iter().fold(work.name, |all, it| all + " " + &ResourceId::of(it).name);
        Ok(wanted.into_iter().map(listing).collect())
    }

    #[test]
    fn an_object_stays_in_its_work_when_the_split_shifts() {
        let parts: [&[_]; 3] = [&[("a", 600)], &[("b", 500)], &[("c", 500)]];
        assert_eq!(laid_out(&parts, &[]).unwrap(), ["p-work a", "p-0 b", "p-1 c"]);
        assert_eq!(laid_out(&parts, &["p-work b", "p-0 c"]).unwrap(), ["p-work b", "p-0 c", "p-1 a"]);
    }

    #[test]
    fn a_work_beyond_the_last_part_comes_when_needed_and_goes_when_empty() {
        assert_eq!(laid_out(&[&[("a", 600), ("b", 600)]], &["p-work b"]).unwrap(), ["p-work b", "p-0 a"]);
        assert_eq!(laid_out(&[&[("b", 1)]], &["p-work a", "p-0 b", "p-1 c"]).unwrap(), ["p-work", "p-0 b"]);
    }

    #[test]
    fn a_work_that_cannot_hold_what_it_has_names_its_largest_object() {
        let error = laid_out(&[&[("a", 700)], &[("b", 790)]], &["p-work a b"]).unwrap_err();
        assert!(error.is_terminal() && error.to_string().contains("the largest, ConfigMap b"), "{error}");
    }
}
