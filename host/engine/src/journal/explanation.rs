//! A key's recent passes, and what will give it the next.

use std::time::Duration;

use wasmfleet_clusters::{Awaited, Interest, Paths, Target};

use super::notes::place;
use crate::api::{Explanation, Waiting};
use crate::mask::Mask;
use crate::primary::Key;
use crate::queue::Standing;
use crate::runner::Services;

const MOST_KEYS: usize = 16;
const MOST_PASSES: usize = 32;
const MOST_AWAITED: usize = 50;

/// A name alone also stands for that name in every namespace.
pub(super) fn explain(services: &Services, wanted: &str, show_secrets: bool) -> Explanation {
    let is_wanted = |key: &str| key == wanted || key.split_once('/').is_some_and(|(_, name)| name == wanted);
    let mut traces = services.journal.traces(is_wanted);
    // One mask for all, since a pass can show a value that only an earlier one knew to be a Secret's.
    let mut mask = Mask::default();
    traces.iter().for_each(|trace| trace.teach(&mut mask));
    traces.drain(..traces.len().saturating_sub(MOST_PASSES));
    let mask = Some(&mask).filter(|_| !show_secrets);

    let mut keys = services.inbox.keys();
    keys.retain(|key| is_wanted(&key.object.to_string()));
    keys.sort();
    let waiting = |key: &Key| Waiting {
        controller: key.controller.name.clone(),
        key: key.object.to_string(),
        r#for: awaited(services, key).iter().map(|text| mask.map_or(text.clone(), |mask| mask.text(text))).collect(),
    };
    Explanation {
        passes: traces.iter().map(|trace| trace.report(mask)).collect(),
        waiting: keys.iter().take(MOST_KEYS).map(waiting).collect(),
    }
}

fn awaited(services: &Services, key: &Key) -> Vec<String> {
    let timer = match services.inbox.standing(key) {
        Some(Standing::Running(_)) => return vec!["the end of the pass that is under way".into()],
        Some(Standing::Queued) => return vec!["its turn in the queue".into()],
        Some(Standing::Timed(due)) => {
            let left = Duration::from_secs(due.saturating_duration_since(services.inbox.now()).as_secs());
            Some(format!("its timer, in {}", humantime::format_duration(left)))
        }
        Some(Standing::Idle) | None => None,
    };
    let reads = services.ledger.lock().awaited_by(key);
    let mut reads: Vec<_> = reads.iter().map(describe).collect();
    reads.sort();
    let more = reads.split_off(reads.len().min(MOST_AWAITED)).len();
    let own = "a change of its own object".to_owned();
    timer.into_iter().chain([own]).chain(reads).chain((more > 0).then(|| format!("{more} more reads"))).collect()
}

fn describe(awaited: &Awaited) -> String {
    let (watched, Interest { target, wake_on }) = match awaited {
        Awaited::Signal(event) => return format!("news that {event}"),
        Awaited::Change(watched, interest) => (watched, &**interest),
    };
    let objects = match target {
        Target::One(key) => format!("{} {key}", watched.kind.kind),
        Target::Many { namespace, selector } => {
            let selector = Some(selector.to_string()).filter(|selector| !selector.is_empty());
            let (with, within) =
                (selector.map(|text| format!(" with {text}")), namespace.as_ref().map(|name| format!(" in {name}")));
            format!("any {}{}{}", watched.kind.kind, with.unwrap_or_default(), within.unwrap_or_default())
        }
    };
    format!("a change of {objects}{}{}", place(watched), paths(wake_on))
}

fn paths(paths: &Paths) -> String {
    match paths.pointers() {
        _ if paths.is_whole() => String::new(),
        pointers if pointers.is_empty() => ", if it comes or goes".into(),
        pointers => format!(", at {}", pointers.join(", ")),
    }
}
