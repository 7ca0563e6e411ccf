//! One reconcile, noted as it goes. Every reconcile pays for this, so fields are compared and masked only when someone
//! asks.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use parking_lot::Mutex;
use tokio::time::Instant;
use wasmfleet_clusters::{Cause, Change, Error, Object, Paths, Watched};
use wasmfleet_sandbox::{HttpRequest, HttpResponse};

use super::credit::Sent;
use super::fields::{fields, written_fields};
use crate::api::{CallReport, Step, StepKind};
use crate::queue::{Priority, Trigger};
use crate::telemetry::Span;
use crate::util::mask::Mask;
use crate::util::text::shorten;

const MAX_LINES: usize = 100;
/// How much of the changed objects one trace may hold on to.
const MAX_HELD_BYTES: usize = 128 << 10;
const MAX_KEPT_MASK_BYTES: usize = 64 << 10;
/// Far more than is shown, so that a Secret which begins in the part that is shown is still recognised.
const MAX_LINE_BYTES: usize = 4 << 10;

enum Fields {
    None,
    Later(Change, Paths),
    Written(Change, Sent),
    Known(Vec<String>),
}

struct Line {
    at: Instant,
    what: StepKind,
    text: String,
    fields: Fields,
}

#[derive(Default)]
pub(crate) struct Trace {
    pub by: String,
    pub key: String,
    /// See [`CallReport::about`].
    pub about: Option<String>,
    pub revision: String,
    pub began_ms: u64,
    pub took: Duration,
    pub failed: bool,
    pub result: String,
    pub recording: Option<String>,
    pub(super) bytes: usize,
    pub(super) mask: Mask,
    pub(super) lines: Lines,
}

#[derive(Default)]
pub(super) struct Lines {
    kept: Vec<Line>,
    omitted: usize,
}

#[derive(Default)]
pub(crate) struct Notes(Mutex<Trace>);

fn objects(change: &Change) -> impl Iterator<Item = &Arc<Object>> {
    change.old.iter().chain(&change.new)
}

fn size(change: &Change) -> usize {
    objects(change).map(|object| object.size).sum()
}

/// The text ends a sentence, so the local cluster, which is the usual case, gives nothing.
pub fn place(watched: &Watched) -> String {
    if watched.cluster == wasmfleet_clusters::LOCAL { String::new() } else { format!(" on {}", watched.cluster) }
}

impl Notes {
    /// As much of a text as a trace keeps.
    pub fn cut(text: &str) -> String {
        text[..text.floor_char_boundary(MAX_LINE_BYTES)].into()
    }

    pub fn triggered(&self, Trigger { priority, causes, .. }: Trigger, has_failed: bool) {
        if causes.is_empty() {
            let text = match priority {
                Priority::Resync => "a start or a swap, which gives every key a reconcile",
                Priority::Change if has_failed => "a retry",
                Priority::Change => "its timer",
            };
            self.add(StepKind::Triggered, || text.into());
        }
        for cause in causes {
            match cause {
                Cause::Signal(event) => self.add(StepKind::Triggered, || format!("news that {event}")),
                Cause::Change(watched, change, paths) => {
                    let (event, fields) = match (&change.old, &change.new) {
                        (None, _) => ("was created", Fields::None),
                        (_, None) => ("was deleted", Fields::None),
                        (Some(old), Some(new)) if old.uid != new.uid => ("was deleted and made again", Fields::None),
                        (Some(old), Some(new)) if old.deleting != new.deleting => ("is being deleted", Fields::None),
                        _ => ("changed", Fields::Later(change.clone(), paths)),
                    };
                    let text = format!("{} {}{} {event}", watched.kind.kind, change.key, place(&watched));
                    self.0.lock().lines.kept.push(Line { at: Instant::now(), what: StepKind::Triggered, text, fields });
                }
            }
        }
    }

    pub fn add(&self, what: StepKind, text: impl FnOnce() -> String) {
        self.0.lock().add(what, text, Fields::None);
    }

    /// Learns the values of any Secret in this JSON.
    pub fn saw(&self, json: &str) {
        self.0.lock().mask.learn(json);
    }

    /// As [`Self::saw`], for the body of a write, which need not name its kind.
    pub fn saw_body(&self, kind: &str, body: &str) {
        self.0.lock().mask.learn_body(kind, body);
    }

    pub fn saw_request(&self, request: &HttpRequest) {
        self.0.lock().mask.learn_request(request);
    }

    pub fn saw_response(&self, response: &HttpResponse) {
        self.0.lock().mask.learn_response(response);
    }

    pub fn wrote(&self, label: String, changed: Result<bool, &Error>, effect: Option<(Change, Sent)>) {
        let mut trace = self.0.lock();
        let held = |(change, sent): &(Change, Sent)| size(change) + sent.body().len();
        let effect = effect.filter(|effect| trace.bytes + held(effect) <= MAX_HELD_BYTES);
        trace.bytes += effect.as_ref().map_or(0, held);
        let text = || match changed {
            Ok(true) => label,
            Ok(false) => format!("{label}: no change"),
            Err(error) => format!("{label} failed: {error}"),
        };
        trace.add(StepKind::Wrote, text, effect.map_or(Fields::None, |(change, sent)| Fields::Written(change, sent)));
    }

    /// Finishes the trace. Texts are cut only now that the Secrets in them are known, since half a Secret would not be
    /// recognised and masked.
    pub fn close(&self, result: String) -> Trace {
        let mut trace = std::mem::take(&mut *self.0.lock());
        let Trace { mask, lines, bytes, .. } = &mut trace;
        for line in lines.kept.iter_mut().filter(|line| line.what == StepKind::Triggered) {
            match &line.fields {
                Fields::Later(change, _) if *bytes + size(change) <= MAX_HELD_BYTES => *bytes += size(change),
                Fields::Later(change, paths) => {
                    for object in objects(change) {
                        mask.learn(&object.select(paths));
                    }
                    line.fields = Fields::Known(fields(change, paths, Some(mask)));
                }
                _ => {}
            }
        }
        let cut =
            |text: String| if shorten(&text).len() < text.len() { shorten(&mask.text(&text)).into() } else { text };
        for line in &mut lines.kept {
            line.text = cut(std::mem::take(&mut line.text));
            *bytes += line.text.len() + size_of::<Line>();
        }
        let result = cut(result);
        *bytes += result.len() + 2 * size_of::<Trace>();
        Trace { result, ..trace }
    }
}

impl Trace {
    pub(super) fn id(&self) -> (String, String) {
        // The reviews about one subject must not crowd out those about another.
        let key = self.about.as_ref().map_or(self.key.clone(), |about| format!("{} {about}", self.key));
        (self.by.clone(), key)
    }

    fn add(&mut self, what: StepKind, text: impl FnOnce() -> String, fields: Fields) {
        // Writes have room of their own, so that many reads do not hide them.
        let room = if what == StepKind::Wrote { 2 * MAX_LINES } else { MAX_LINES };
        if self.lines.kept.len() >= room {
            self.lines.omitted += 1;
            return;
        }
        let text = Notes::cut(&text());
        self.lines.kept.push(Line { at: Instant::now(), what, text, fields });
    }

    /// Shrinks the trace for storage. With many Secrets it is masked now, for good, and its writes lose their fields.
    pub fn compact(&mut self) {
        if self.mask.size() > MAX_KEPT_MASK_BYTES {
            let mut mask = std::mem::take(&mut self.mask);
            self.add_secrets_to(&mut mask);
            for line in &mut self.lines.kept {
                line.text = mask.text(&line.text);
                line.fields = match std::mem::replace(&mut line.fields, Fields::None) {
                    Fields::Later(change, paths) => Fields::Known(fields(&change, &paths, Some(&mask))),
                    Fields::Written(..) => Fields::None,
                    known => known,
                };
            }
            self.result = mask.text(&self.result);
        }
        self.bytes += self.mask.size();
    }

    pub fn add_secrets_to(&self, mask: &mut Mask) {
        mask.extend(&self.mask);
        for line in &self.lines.kept {
            if let Fields::Later(change, _) | Fields::Written(change, _) = &line.fields {
                for object in objects(change) {
                    mask.learn(&object.to_json());
                }
            }
        }
    }

    pub fn time(&self) -> String {
        humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(self.began_ms)).to_string()
    }

    /// The trace as a span, with its Secrets masked.
    pub fn span(&self, module: String) -> Span {
        let mut mask = Mask::default();
        self.add_secrets_to(&mut mask);
        let steps = self.lines.kept.iter().filter(|line| line.what != StepKind::Logged);
        Span {
            module,
            by: self.by.clone(),
            revision: self.revision.clone(),
            key: self.key.clone(),
            began_ms: self.began_ms,
            took: self.took,
            failed: self.failed,
            result: mask.text(&self.result),
            steps: steps.map(|line| (line.at - self.lines.kept[0].at, line.what, mask.text(&line.text))).collect(),
        }
    }

    pub fn report(&self, mask: Option<&Mask>) -> CallReport {
        let masked = |text: &String| mask.map_or(text.clone(), |mask| mask.text(text));
        let step = |Line { what, text, fields: given, .. }: &Line| {
            let fields = match given {
                Fields::None => Vec::new(),
                Fields::Later(change, paths) => fields(change, paths, mask),
                Fields::Written(change, sent) => written_fields(change, sent, mask),
                Fields::Known(fields) => fields.iter().map(masked).collect(),
            };
            Step { what: *what, text: masked(text), fields }
        };
        let omitted = (self.lines.omitted > 0).then(|| Step {
            what: StepKind::Note,
            text: format!("{} more steps have no room here", self.lines.omitted),
            fields: Vec::new(),
        });
        CallReport {
            time: self.time(),
            milliseconds: self.took.as_millis() as u64,
            revision: self.revision.clone(),
            by: self.by.clone(),
            key: self.key.clone(),
            about: self.about.as_ref().map(masked),
            steps: self.lines.kept.iter().map(step).chain(omitted).collect(),
            failed: self.failed,
            result: masked(&self.result),
            recording: self.recording.clone(),
        }
    }
}
