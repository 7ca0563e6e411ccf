use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use super::*;
use crate::cache::WatchEvent;
use crate::{Object, Paths, Reads, Target, Watched};

/// A watch with no server. It is synced, and gets its objects from [`put`].
fn start(scope: Scope, read: Option<BTreeSet<&str>>) -> Result<Watch> {
    let cache = Cache::new(Watched { kind: Kind::new("v1", "Thing"), scope, cluster: "here".into() });
    read.into_iter().for_each(|namespaces| cache.make_provisional(namespaces));
    cache.handle(WatchEvent::Current);
    let task = AbortOnDropHandle::new(tokio::spawn(std::future::pending()));
    Ok(Watch::new(RunningWatch { cache, _task: task }, WatchQuota::default().acquire()?))
}

fn thing(namespace: &str, kilobytes: usize) -> Object {
    Object::of(json!({"metadata": {"namespace": namespace, "name": "a"}, "data": "x".repeat(kilobytes << 10)}))
}

fn put(cache: &Cache, namespace: &str, kilobytes: usize) {
    cache.observe(thing(namespace, kilobytes), false);
}

fn counting() -> (Reads, Arc<AtomicUsize>) {
    let triggers = Arc::new(AtomicUsize::new(0));
    let counted = triggers.clone();
    (Reads::new(Arc::new(move |_| _ = counted.fetch_add(1, Ordering::Relaxed))), triggers)
}

fn read(cache: &Arc<Cache>, namespace: &str, reads: &Reads) -> Result<usize> {
    Ok(cache.read(Target::One(ObjectKey::new(Some(namespace), "a")), Some(Paths::whole()), reads)?.len())
}

/// As a cluster chooses.
fn cache_for(watches: &mut OfKind, namespace: &str) -> Arc<Cache> {
    watches.wide(&[namespace], &start).unwrap().unwrap_or_else(|| watches.narrow(namespace, &start).unwrap())
}

fn is_wide(cache: &Cache) -> bool {
    cache.subject().scope == Scope::default()
}

#[tokio::test]
async fn only_what_nobody_reads_counts_against_a_wide_watch() {
    let mut watches = OfKind::default();
    let wide = cache_for(&mut watches, "read");
    put(&wide, "read", 5000);
    for kilobytes in [900, 800, 1000] {
        put(&wide, "later", kilobytes);
    }
    assert!(Arc::ptr_eq(&cache_for(&mut watches, "later"), &wide));
    put(&wide, "gone", 1000);
    wide.observe(thing("gone", 0), true);
    put(&wide, "unread", 1000);
    assert!(is_wide(&cache_for(&mut watches, "read")));

    put(&wide, "also-unread", 100);
    assert!(!is_wide(&cache_for(&mut watches, "read")));
}

#[tokio::test]
async fn a_replaced_cache_triggers_its_readers_and_answers_neither_a_read_nor_a_deletion() {
    let wide = cache_for(&mut OfKind::default(), "read");
    put(&wide, "read", 1);
    let [(earlier, triggered), (later, sent_on)] = [counting(), counting()];
    assert_eq!(read(&wide, "read", &earlier), Ok(1));

    put(&wide, "unread", 2000);
    wide.handle(WatchEvent::Current);
    assert_eq!(triggered.load(Ordering::Relaxed), 1);
    assert!(matches!(earlier.confirm_current(Duration::MAX).await, Err(Error::NotSynced(_))));
    assert!(matches!(read(&wide, "read", &later), Err(Error::NotSynced(_))));
    assert_eq!(sent_on.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn a_watch_that_somebody_needs_whole_is_never_replaced_and_a_provisional_one_is_not_lent_to_a_follower() {
    let mut watches = OfKind::default();
    let wide = cache_for(&mut watches, "read");
    let followed = watches.lasting(Scope::new(Some("followed"), None), &start).unwrap();
    assert!(!is_wide(&followed));
    assert!(Arc::ptr_eq(&watches.lasting(Scope::default(), &start).unwrap(), &wide));
    put(&wide, "unread", 2000);
    assert!(Arc::ptr_eq(&cache_for(&mut watches, "read"), &wide));
    assert_eq!((wide.check(), followed.check()), (Ok(()), Ok(())));
}

#[tokio::test]
async fn a_wide_watch_is_tried_again_at_each_doubling_and_stays_in_the_end() {
    let (mut watches, mut tries) = (OfKind::default(), Vec::new());
    let followed = watches.lasting(Scope::new(Some("1"), None), &start).unwrap();
    for count in 2..=MAX_NAMESPACES {
        let namespace = count.to_string();
        if let Some(wide) = watches.wide(&[&namespace], &start).unwrap() {
            tries.push(count);
            put(&wide, "unread", 6000);
        }
        cache_for(&mut watches, &namespace);
    }
    assert_eq!(tries, [2, 16, 32, 64, 128, 256]);
    assert_eq!((watches.open.len(), followed.check()), (2, Ok(())));
}

#[tokio::test]
async fn objects_are_watched_alone_until_there_are_many_or_a_wider_watch_works() {
    let (mut watches, object) = (OfKind::default(), |namespace, name: &str| Scope::new(Some(namespace), Some(name)));
    let covering = watches.narrow("covered", &start).unwrap();
    assert!(!watches.is_worth_watching_alone(&object("covered", "a")));
    covering.handle(WatchEvent::Failed(Error::Other("broken".into())));
    assert!(watches.is_worth_watching_alone(&object("covered", "a")));
    for number in 0..FEW_WATCHES {
        assert!(watches.is_worth_watching_alone(&object("other", "next")));
        watches.lasting(object("other", &number.to_string()), &start).unwrap();
    }
    assert_eq!(["0", "next"].map(|name| watches.is_worth_watching_alone(&object("other", name))), [true, false]);
}

#[tokio::test]
async fn narrow_watches_serve_on_until_a_wide_one_works() {
    let mut watches = OfKind::default();
    let narrow = watches.narrow("early", &start).unwrap();
    let wide = cache_for(&mut watches, "late");
    for event in [WatchEvent::ListStarted, WatchEvent::Failed(Error::Other("broken".into()))] {
        wide.handle(event);
        assert!(Arc::ptr_eq(&cache_for(&mut watches, "early"), &narrow));
    }
    wide.handle(WatchEvent::Current);
    assert!(is_wide(&cache_for(&mut watches, "early")) && narrow.is_replaced());
}

#[tokio::test]
async fn a_cache_is_not_replaced_while_it_listens_for_a_write_of_unknown_outcome() {
    let (wide, key, (writer, _)) =
        (cache_for(&mut OfKind::default(), "read"), ObjectKey::new(Some("read"), "a"), counting());
    wide.note_unknown_write(&key, &writer);
    put(&wide, "unread", 2000);
    assert!(!wide.is_replaced());
    wide.resolve_unknown_write(&key, &writer);
    put(&wide, "read", 1);
    assert!(wide.is_replaced());
}
