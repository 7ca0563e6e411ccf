use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;

const MS: Duration = Duration::from_millis(1);

/// The queue as three plain collections.
#[derive(Default)]
struct Model {
    owed: BTreeMap<u8, Priority>,
    running: BTreeSet<u8>,
    timers: BTreeMap<u8, Instant>,
}

impl Model {
    fn startable(&self, now: Instant) -> BTreeMap<u8, Priority> {
        let due = self.timers.iter().filter(|(_, due)| **due <= now).map(|(key, _)| (*key, Priority::Change));
        due.chain(self.owed.clone()).filter(|(key, _)| !self.running.contains(key)).collect()
    }
}

#[test]
fn every_trigger_and_timer_leads_to_one_reconcile_and_no_key_runs_twice_at_once() {
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let mut now = Instant::now();
        let mut queue = Schedule::new();
        let mut model = Model::default();
        for _ in 0..400 {
            let key = rng.u8(..6);
            match rng.u8(..4) {
                0 => {
                    let priority = if rng.bool() { Priority::Change } else { Priority::Resync };
                    queue.enqueue(&key, priority, rng.bool().then(|| rng.u64(..)), now);
                    model.timers.remove(&key);
                    model.owed.entry(key).and_modify(|owed| *owed = priority.max(*owed)).or_insert(priority);
                }
                1 => {
                    let startable = model.startable(now);
                    assert_eq!(queue.next_due(now).is_some_and(|due| due <= now), !startable.is_empty(), "seed {seed}");
                    let Some((started, _)) = queue.start(now) else {
                        assert!(startable.is_empty(), "seed {seed}: a key was lost");
                        continue;
                    };
                    assert!(startable.contains_key(&started), "seed {seed}: {started} started without cause");
                    model.owed.remove(&started);
                    model.timers.remove(&started);
                    model.running.insert(started);
                }
                2 if model.running.remove(&key) => {
                    let result = WorkResult {
                        again_in: rng.bool().then(|| MS * rng.u32(..30)),
                        last: rng.bool(),
                        ..Default::default()
                    };
                    let triggered = model.owed.contains_key(&key);
                    let forgotten = queue.finish(&key, &result, now) == QueueResult::Forgotten;
                    assert_eq!(forgotten, result.last && !triggered && result.again_in.is_none(), "seed {seed}");
                    assert_eq!(forgotten, !queue.keys().any(|known| *known == key), "seed {seed}");
                    model.timers.extend(result.again_in.filter(|_| !triggered).map(|wait| (key, now + wait)));
                }
                _ => now += MS * rng.u32(..10),
            }
        }
    }
}

#[test]
fn changes_go_before_a_resync_but_cannot_starve_it() {
    let mut queue = Schedule::new();
    let now = Instant::now();
    (100..103).for_each(|key| queue.enqueue(&key, Priority::Resync, None, now));
    queue.enqueue(&102, Priority::Change, None, now);
    (0..20).for_each(|key| queue.enqueue(&key, Priority::Change, None, now));
    let order: Vec<_> = std::iter::from_fn(|| queue.start(now)).map(|(key, _)| key).collect();
    let expected: Vec<_> = [102].into_iter().chain(0..14).chain([100]).chain(14..20).chain([101]).collect();
    assert_eq!(order, expected);
}

#[test]
fn a_key_that_keeps_triggering_itself_is_slowed_until_someone_else_triggers_it() {
    let mut queue = Schedule::new();
    let mut now = Instant::now();
    queue.enqueue(&0, Priority::Change, None, now);
    let mut waits = Vec::new();
    for version in 0..u64::from(FREE_SELF_TRIGGERS) + 3 {
        assert_eq!(queue.start(now), Some((0, Priority::Change)));
        queue.enqueue(&0, Priority::Change, Some(version), now);
        let queued = queue.finish(&0, &WorkResult { own_writes: [(version, false)].into(), ..Default::default() }, now);
        let wait = queue.next_due(now).unwrap() - now;
        assert_eq!(queued == QueueResult::Slowed, !wait.is_zero());
        waits.push(wait.as_millis());
        now += wait;
    }
    assert_eq!(waits[FREE_SELF_TRIGGERS as usize - 1..], [0, 100, 200, 400]);

    now -= 400 * MS;
    queue.enqueue(&0, Priority::Change, Some(999), now);
    assert_eq!(queue.start(now), Some((0, Priority::Change)));
}

#[test]
fn quiet_writes_alone_bring_no_further_reconcile() {
    let runs_again = |causes: &[Option<u64>]| {
        let mut queue = Schedule::new();
        let now = Instant::now();
        queue.enqueue(&0, Priority::Change, None, now);
        queue.start(now);
        causes.iter().for_each(|cause| queue.enqueue(&0, Priority::Change, *cause, now));
        queue.finish(&0, &WorkResult { own_writes: [(1, true), (2, false)].into(), ..Default::default() }, now);
        queue.start(now).is_some()
    };
    assert!(!runs_again(&[Some(1)]));
    assert_eq!([Some(2), Some(3), None].map(|other| runs_again(&[Some(1), other])), [true; 3]);
}

#[test]
fn a_queue_whose_keys_have_gone_gives_up_their_room() {
    let mut queue = Schedule::new();
    let now = Instant::now();
    for key in 0..10_000 {
        queue.enqueue(&key, Priority::Change, None, now);
    }
    while let Some((key, _)) = queue.start(now) {
        queue.finish(&key, &WorkResult { last: true, ..WorkResult::default() }, now);
    }
    assert!(queue.entries.capacity() < 1000, "{}", queue.entries.capacity());
}

#[test]
fn a_paced_resync_trickles_while_changes_come_and_runs_freely_once_they_stop() {
    let (mut queue, began) = (Schedule::new(), Instant::now());
    queue.paces_resyncs = true;
    (0..10).for_each(|key| queue.enqueue(&key, Priority::Resync, None, began));
    queue.enqueue(&10, Priority::Change, None, began);
    let mut start_all = |now| Vec::from_iter(std::iter::from_fn(|| queue.start(now).map(|(key, _)| key)));
    assert_eq!(start_all(began), [10, 0]);
    assert_eq!(start_all(began + RESYNC_PACE), [1]);
    assert_eq!(queue.next_due(began + RESYNC_PACE), Some(began + 2 * RESYNC_PACE));
    assert_eq!(std::iter::from_fn(|| queue.start(began + QUIET)).count(), 8);
}
