//! Proves that a watch is current, by comparing its cache with a consistent list of the objects' metadata.
//!
//! Silence proves nothing: a server accepts a watch from a version that it has yet to reach, and a stalled one looks
//! like a quiet one. Events may be minutes late. Nor do version numbers suffice, since a restored cluster soon reaches
//! the same ones again.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::Instant;

use super::{End, Relist, Watcher};
use crate::cache::WatchEvent;
use crate::json::Members;
use crate::live::{Form, Listing};
use crate::object::Head;
use crate::{Object, ObjectKey};

/// The longest time between two checks.
const PERIOD: Duration = Duration::from_secs(20);
/// How long the watch has to deliver a change that the list shows.
const CATCH_UP: Duration = Duration::from_secs(5);
// The docs say that a wrong cache is noticed within 30 s.
const _: () = assert!(PERIOD.as_secs() + CATCH_UP.as_secs() <= 30);
/// An event that takes this long to follow the list was merely on its way.
const IN_FLIGHT: Duration = Duration::from_millis(250);
const POLL: Duration = Duration::from_millis(20);
/// A server may read whole objects to list their metadata, so a large cache is compared less often.
const COMPARED_BYTES_PER_SECOND: f64 = 500_000.0;

/// The objects on which the cache and a list disagree, each with its listed mark or None if it is not listed.
struct Differences {
    listed_at: Option<u64>,
    marks: HashMap<ObjectKey, Option<Mark>>,
}

/// A uid and a version.
type Mark = (Box<str>, Option<u64>);

fn mark_of(object: &Object) -> Mark {
    (object.uid.clone(), object.version)
}

impl Differences {
    fn between(listed: Vec<(ObjectKey, Mark)>, listed_at: Option<u64>, cached: &[std::sync::Arc<Object>]) -> Self {
        let mut marks: HashMap<_, _> = listed.into_iter().map(|(key, mark)| (key, Some(mark))).collect();
        for object in cached {
            match marks.get(&object.key) {
                Some(Some(mark)) if *mark == mark_of(object) => drop(marks.remove(&object.key)),
                Some(_) => {}
                None => drop(marks.insert(object.key.clone(), None)),
            }
        }
        Self { listed_at, marks }
    }

    /// Drops those that the cache has caught up with, or of which the watch has news that is later than the list.
    fn settle(&mut self, cached: impl Fn(&ObjectKey) -> Option<Mark>, events: &HashMap<ObjectKey, Option<u64>>) {
        let is_later = |version: &Option<u64>| version.is_none() || *version > self.listed_at;
        self.marks.retain(|key, listed| cached(key) != *listed && !events.get(key).is_some_and(is_later));
    }
}

/// A list's version as a number, unless it is lower than the watch's was `before` the list.
fn not_before(before: Option<u64>, version: &str) -> Result<Option<u64>, End> {
    match (before, version.parse().ok()) {
        (Some(before), Some(now)) if now < before => {
            let cause = format!("the server's history has gone back from version {before} to {now}");
            Err(End::Stale(Relist::WentBack, cause))
        }
        (_, now) => Ok(now),
    }
}

impl Watcher {
    /// Runs beside the watch, and returns only when that has to start again.
    pub(super) async fn keep_proving(&self) -> Result<Infallible, End> {
        let mut compared_at = Instant::now();
        loop {
            let is_resumed = !self.cache.is_synced();
            let period = PERIOD.mul_f64(1.0 - fastrand::f64() / 4.0);
            let is_wanted =
                is_resumed || tokio::time::timeout(period, self.cache.freshness.until_check_is_wanted()).await.is_ok();
            let cost = Duration::from_secs_f64(self.cache.size().1 as f64 / COMPARED_BYTES_PER_SECOND);
            let is_due = is_resumed || cost <= compared_at.elapsed();
            let mut current_at = if is_due { None } else { self.check_version().await? };
            if current_at.is_none() && (is_due || is_wanted) {
                compared_at = Instant::now();
                self.progress.lock().events = Some(HashMap::new());
                let compared = self.compare().await;
                self.progress.lock().events = None;
                current_at = Some(compared?);
            }
            if let Some(at) = current_at {
                self.cache.handle(WatchEvent::Current);
                self.cache.freshness.prove(at);
            }
        }
    }

    /// Asks only for the server's version. Returns when that was answered, if the watch then gets as far.
    async fn check_version(&self) -> Result<Option<Instant>, End> {
        let before = self.progress.lock().number();
        let fields = self.scope().field_selector();
        let version = self.metadata_listing(fields.as_deref())?.version(&self.connection).await;
        let listed_at = not_before(before, &version.map_err(End::Interrupted)?)?;
        let answered = Instant::now();
        while listed_at.is_some() && answered.elapsed() < IN_FLIGHT {
            if self.progress.lock().number() >= listed_at {
                return Ok(Some(answered));
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(None)
    }

    /// Returns when the list was answered, once the cache has caught up with it.
    async fn compare(&self) -> Result<Instant, End> {
        let before = self.progress.lock().number();
        let fields = self.scope().field_selector();
        let identify = |item: &Members| {
            let head = Head::to_cache(item)?;
            let (key, version) = (head.key.clone(), head.version);
            Ok((key, (head.into_uid(), version)))
        };
        let listed = self.metadata_listing(fields.as_deref())?.run(&self.connection, identify).await;
        let (listed, version) = listed.map_err(End::Interrupted)?;
        let listed_at = not_before(before, &version)?;
        let answered = Instant::now();
        self.catch_up(Differences::between(listed, listed_at, &self.cache.objects())).await?;
        Ok(answered)
    }

    fn metadata_listing<'a>(&'a self, fields: Option<&'a str>) -> Result<Listing<'a>, End> {
        Ok(Listing { form: Form::Metadata, ..self.listing(fields).map_err(End::Failed)? })
    }

    async fn catch_up(&self, mut differences: Differences) -> Result<(), End> {
        let began = Instant::now();
        let mut position = self.progress.lock().number();
        let mut deadline = began + CATCH_UP;
        loop {
            let next = {
                let progress = self.progress.lock();
                if let Some(events) = &progress.events {
                    differences.settle(|key| self.cache.peek(key).as_deref().map(mark_of), events);
                }
                progress.number()
            };
            // Reads are invalidated even if the cache has now caught up, since a reconcile may have read it just
            // before.
            if began.elapsed() >= IN_FLIGHT {
                self.cache.freshness.invalidate_reads();
            }
            let Some(missed) = differences.marks.keys().next() else { return Ok(()) };
            // A watch that is working through a backlog, or is held back on purpose, has not stalled.
            if (next != position && next <= differences.listed_at) || self.cache.gate.try_read().is_err() {
                position = next;
                deadline = Instant::now() + CATCH_UP;
            }
            if Instant::now() >= deadline {
                return Err(End::Stale(Relist::MissedChange, format!("the watch has missed a change of {missed}")));
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;

    fn object(name: &str, uid: &str, version: u64) -> Arc<Object> {
        Arc::new(Object::of(json!({"metadata": {"name": name, "uid": uid, "resourceVersion": version.to_string()}})))
    }

    fn differences(listed: &[Arc<Object>], cached: &[Arc<Object>]) -> Differences {
        let listed = listed.iter().map(|object| (object.key.clone(), mark_of(object))).collect();
        Differences::between(listed, Some(10), cached)
    }

    fn names(differences: &Differences) -> Vec<&str> {
        let mut names: Vec<_> = differences.marks.keys().map(ObjectKey::name).collect();
        names.sort();
        names
    }

    #[test]
    fn an_object_differs_if_it_is_missing_left_over_older_newer_or_another() {
        let listed = ["same", "missing", "older", "newer", "other"].map(|name| object(name, "u", 5));
        let cached = [("same", "u", 5), ("left", "u", 5), ("older", "u", 4), ("newer", "u", 6), ("other", "v", 5)]
            .map(|(name, uid, version)| object(name, uid, version));
        assert_eq!(names(&differences(&listed, &cached)), ["left", "missing", "newer", "older", "other"]);
    }

    #[test]
    fn a_difference_is_settled_by_catching_up_or_by_later_news_and_not_by_earlier_news() {
        let listed = ["caught-up", "overtaken", "behind", "silent"].map(|name| object(name, "u", 9));
        let mut differences = differences(&listed, &[]);
        let events = [("caught-up", 9), ("overtaken", 11), ("behind", 8)];
        let events: HashMap<_, _> = events.map(|(name, version)| (ObjectKey::new(None, name), Some(version))).into();
        differences.settle(|key| Some(("u".into(), *events.get(key)?)), &events);
        assert_eq!(names(&differences), ["behind", "silent"]);
    }
}
