//! What has become of a placement's resource snapshots. It is kept in their annotations, which no user's manifest owns.

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use wasmfleet_sdk::{MetaExt, ObjectMeta, Result};

use crate::keys;
use crate::kinds::{self, RESOURCE_SNAPSHOTS};
use crate::snapshot::{self, Head};

/// A resource snapshot that has all its parts.
#[derive(Clone, Debug)]
pub struct Entry {
    pub index: u64,
    pub master: ObjectMeta,
}

impl Entry {
    pub fn name(&self) -> &str {
        self.master.name()
    }

    pub fn available_at(&self) -> Option<Timestamp> {
        self.master.annotation(keys::AVAILABLE_AT)?.parse().ok()
    }

    /// Whether the hub's objects have changed since, and wait for their snapshot.
    pub fn is_outdated(&self) -> bool {
        self.master.annotation(keys::DETECTION_TIME).is_some()
    }

    pub fn failure(&self) -> Option<&str> {
        self.master.annotation(keys::FAILURE)
    }

    pub fn returns_to(&self) -> Option<&str> {
        self.master.annotation(keys::RETURNS_TO)
    }

    /// Whether no further member may get it.
    pub fn is_retired(&self) -> bool {
        self.failure().is_some() || self.returns_to().is_some()
    }

    /// Why it is retired, if it is.
    pub fn retirement(&self) -> Option<String> {
        let index = self.index;
        let what = match (self.failure(), self.returns_to()) {
            (None, None) => return None,
            (Some(cause), Some(to)) => format!("Rolled back to snapshot {to}, since snapshot {index} failed: {cause}"),
            (Some(cause), None) => format!("Snapshot {index} failed, so no further member gets it: {cause}"),
            (None, Some(to)) => format!("Snapshot {index} was undone, back to snapshot {to}"),
        };
        let revision = if self.is_latest() { String::new() } else { format!(" --revision {index}") };
        Some(format!("{}. To try it again: {}{revision}", what.trim_end_matches('.'), self.command("retry")))
    }

    fn is_latest(&self) -> bool {
        self.master.label(keys::IS_LATEST) == Some("true")
    }

    fn command(&self, verb: &str) -> String {
        let namespace = self.master.namespace.as_ref().map(|namespace| format!(" -n {namespace}")).unwrap_or_default();
        format!("wasmfleet rollout {verb} {}{namespace}", self.master.label(keys::PLACEMENT).unwrap_or_default())
    }
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// The oldest first.
    pub entries: Vec<Entry>,
    /// The masters that lack a part.
    partial: Vec<ObjectMeta>,
}

impl History {
    pub fn read(placement: &ObjectMeta) -> Result<Self> {
        let api = RESOURCE_SNAPSHOTS.api::<Value>(placement).wake_on(&["/metadata/labels", "/metadata/annotations"]);
        let parts = api.list_view::<Head>(&kinds::children_of(placement))?;
        Ok(Self::of(&parts.into_iter().map(|part| part.metadata).collect::<Vec<_>>()))
    }

    pub fn of(parts: &[ObjectMeta]) -> Self {
        let mut history = Self::default();
        for master in parts.iter().filter(|part| part.annotation(keys::SUBINDEX).is_none()) {
            let is_whole = snapshot::part_names(master).iter().all(|name| parts.iter().any(|part| part.name() == name));
            match master.label(keys::RESOURCE_INDEX).and_then(|index| index.parse().ok()) {
                Some(index) if is_whole => history.entries.push(Entry { index, master: master.clone() }),
                _ => history.partial.push(master.clone()),
            }
        }
        history.entries.sort_by_key(|entry| entry.index);
        history
    }

    /// None while the next is being cut.
    pub fn latest(&self) -> Option<&Entry> {
        let mut labelled = self.entries.iter().filter(|entry| entry.is_latest());
        let is_being_cut = self.partial.iter().any(|master| master.label(keys::IS_LATEST) == Some("true"));
        labelled.next().filter(|_| labelled.next().is_none() && !is_being_cut)
    }

    pub fn named(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.name() == name)
    }

    pub fn at(&self, index: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.index.to_string() == index)
    }

    /// The last one that was available everywhere. After an undo, that need not be the newest of them.
    pub fn last_good(&self) -> Option<&Entry> {
        let good = self.entries.iter().filter(|entry| entry.available_at().is_some() && !entry.is_retired());
        good.max_by_key(|entry| entry.available_at())
    }

    /// What the members get in place of this snapshot, which is mostly itself. Fails with a message for the user.
    pub fn destination<'a>(&'a self, mut entry: &'a Entry) -> Result<&'a Entry, String> {
        for _ in &self.entries {
            let Some(index) = entry.returns_to() else { return Ok(entry) };
            entry = self.at(index).ok_or_else(|| format!("the snapshot {index} to go back to has gone"))?;
        }
        Err(format!("the snapshot {} is set to go back to itself", entry.index))
    }

    /// The message for a rollout that is paused.
    pub fn pause(&self) -> Option<String> {
        Some(format!("The rollout is paused. To go on: {}", self.paused().next()?.command("resume")))
    }

    pub fn paused(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.master.annotation(keys::PAUSED).is_some())
    }

    /// The indexes that must outlast the history limit.
    pub fn needed(&self, rolls_back: bool) -> Vec<u64> {
        let newest = self.entries.last();
        let on_the_way_back =
            std::iter::successors(newest, |entry| self.at(entry.returns_to()?)).take(self.entries.len());
        self.paused()
            .chain(on_the_way_back.skip(1))
            .chain(self.last_good().filter(|_| rolls_back))
            .map(|it| it.index)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The last is the latest.
    fn history(annotations: &[Value]) -> History {
        let master = |(index, own): (usize, &Value)| {
            let latest = (index + 1 == annotations.len()).to_string();
            let labels =
                json!({keys::PLACEMENT: "web", keys::RESOURCE_INDEX: index.to_string(), keys::IS_LATEST: latest});
            serde_json::from_value(
                json!({"name": format!("web-{index}-snapshot"), "labels": labels, "annotations": own}),
            )
            .unwrap()
        };
        History::of(&annotations.iter().enumerate().map(master).collect::<Vec<_>>())
    }

    fn good(day: u8) -> Value {
        json!({keys::AVAILABLE_AT: format!("2030-01-0{day}T00:00:00Z")})
    }

    #[test]
    fn the_last_good_snapshot_goes_by_time_and_is_never_one_that_was_undone() {
        let mut undone = good(4);
        undone[keys::RETURNS_TO] = json!("0");
        let history = history(&[good(3), good(2), undone, json!({})]);
        assert_eq!(history.last_good().unwrap().index, 0);
        assert_eq!((history.needed(true), history.needed(false)), (vec![0], vec![]));
    }

    #[test]
    fn the_way_back_is_followed_to_its_end_and_kept() {
        let to = |index: &str| json!({keys::RETURNS_TO: index});
        let end = |annotations: &[Value]| {
            let history = history(annotations);
            history.destination(history.latest().unwrap()).map(|entry| (entry.index, history.needed(false)))
        };
        assert_eq!(end(&[json!({}), to("0"), to("1")]), Ok((0, vec![1, 0])));
        assert!(end(&[to("7")]).unwrap_err().contains("snapshot 7 to go back to has gone"));
        assert!(end(&[to("1"), to("0")]).unwrap_err().contains("to itself"));
    }

    #[test]
    fn a_snapshot_that_lacks_a_part_is_not_the_latest_and_nor_is_another() {
        assert!(history(&[json!({}), json!({keys::NUMBER_OF_PARTS: "2"})]).latest().is_none());
    }
}
