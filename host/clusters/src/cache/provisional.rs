//! A cache that other watches may replace. It then stops for good, and its readers are triggered to read elsewhere.

use std::sync::atomic::Ordering;

use super::demand::Demand;
use super::state::WatchState;
use super::store::Store;
use super::{Cache, Contents, MAX_NAMESPACES, Target, WatchEvent};
use crate::{Cause, Object};

impl Cache {
    /// For a cache that nobody has been given yet.
    pub(crate) fn make_provisional<'a>(&self, namespaces: impl IntoIterator<Item = &'a str>) {
        self.contents.lock().demand = Some(Demand::default());
        self.is_provisional.store(true, Ordering::Release);
        self.serve(namespaces);
    }

    pub(crate) fn is_provisional(&self) -> bool {
        self.is_provisional.load(Ordering::Acquire)
    }

    /// Notes that these namespaces are read. False if the cache has been replaced.
    pub(crate) fn serve<'a>(&self, namespaces: impl IntoIterator<Item = &'a str>) -> bool {
        self.edit_demand(|demand, store| {
            for namespace in namespaces {
                demand.add(namespace, || store.find(&Target::all_in(Some(namespace))).iter().map(|it| it.size).sum());
            }
            demand.namespaces() < MAX_NAMESPACES
        })
    }

    /// From now on nothing replaces it. False if that has happened already.
    pub(crate) fn pin(&self) -> bool {
        self.edit_demand(|_, _| false)
    }

    /// `edit` returns whether the cache stays provisional.
    fn edit_demand(&self, edit: impl FnOnce(&mut Demand, &mut Store) -> bool) -> bool {
        if !self.is_provisional() {
            return true;
        }
        let Contents { store, demand, .. } = &mut *self.contents.lock();
        if self.is_replaced() {
            return false;
        }
        if demand.take_if(|demand| !edit(demand, store)).is_some() {
            self.is_provisional.store(false, Ordering::Release);
        }
        true
    }

    /// How many have been read, if it is provisional.
    pub(crate) fn namespaces_read(&self) -> usize {
        self.contents.lock().demand.as_ref().map_or(0, Demand::namespaces)
    }

    pub(crate) fn is_replaced(&self) -> bool {
        *self.state.borrow() == WatchState::Replaced
    }

    pub(crate) async fn until_replaced(&self) {
        let _never_closed = self.state.subscribe().wait_for(|state| *state == WatchState::Replaced).await.is_ok();
    }

    /// Called for each object of a list, so that one which is not worth its size ends early.
    pub(crate) fn note_listed(&self, object: &Object, unread_bytes: &mut usize) {
        let contents = self.contents.lock();
        if contents.demand.as_ref().is_some_and(|demand| !demand.includes(&object.key)) {
            *unread_bytes += object.size;
            self.replace_if_wasteful(&contents, *unread_bytes);
        }
    }

    pub(crate) fn replace_if_provisional(&self) {
        let contents = self.contents.lock();
        if contents.demand.is_some() {
            self.replace(&contents);
        }
    }

    pub(super) fn replace_if_wasteful(&self, contents: &Contents, listed_bytes: usize) {
        if contents.demand.as_ref().is_some_and(|demand| demand.is_exceeded(listed_bytes)) {
            self.replace(contents);
        }
    }

    /// The objects stay, since whoever has just checked the cache must not find it empty.
    fn replace(&self, contents: &Contents) {
        if contents.unknown_writes == 0 && !self.is_replaced() {
            self.handle(WatchEvent::Replaced);
            self.freshness.invalidate_reads();
            contents.tracker.trigger_all(&self.replacement());
            self.recovered.fire();
        }
    }

    pub(super) fn replacement(&self) -> Cause {
        Cause::Signal(format!("the watch of {} is replaced", self.subject).into())
    }
}
