//! The controller that cuts a placement's snapshots. It owns `Scheduled`, the index and `selectedResources`.

use std::time::Duration;

use fleet_rules::hub::authorship::Authors;
use fleet_rules::hub::{bindings, mistakes};
use fleet_rules::{ResourceId, messages};
use fleet_v1beta1::kinds::{PLACEMENTS, Source};
use fleet_v1beta1::placement::{Placement, PlacementStatus};
use fleet_v1beta1::snapshot::PolicySnapshot;
use fleet_v1beta1::stage::{self, INVALID_SELECTORS, SCHEDULED};
use fleet_v1beta1::{MAX_OBJECT_BYTES, encoded_len, keys};
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{Api, Error, MetaExt, Next, Request, Result, log};

use crate::config::{Config, Pacing};
use crate::history::History;
use crate::resource_snapshots::Encoded;
use crate::survey::{self, Survey};
use crate::{fold, gather, lossy_v1, publish};

const PENDING: &str = "SchedulePending";
/// Only the resync restores a status that someone has wiped.
const RESYNC: Duration = Duration::from_secs(300);
/// The polling period when a selected kind cannot be watched.
const POLL: Duration = Duration::from_secs(10);
/// About what a member's entry takes in the status, without its lists and messages.
const MEMBER_ENTRY_BYTES: usize = 1000;
const STALLED: &str = stage::STALLED_WORDS[0];

/// What a reconcile has found and done.
struct Selected {
    policy: PolicySnapshot,
    index: Option<String>,
    ids: Vec<ResourceId>,
    /// Why objects are not removed, if a mistake holds any.
    hold: Option<String>,
    /// Each has the reason of its Event.
    notices: Vec<(&'static str, String)>,
    next: Result<Duration>,
}

pub fn reconcile(config: &Config, request: Request<Placement>) -> Result<Next> {
    let Some(mut placement) = request.object else { return Ok(Next::wait()) };
    if placement.metadata.is_deleting() {
        return clean_up(&placement).map(|()| Next::wait());
    }
    if placement.is_leaving(Api::all())? {
        return Ok(Next::wait());
    }
    placement.api().add_finalizer(&mut placement.metadata, keys::PLACEMENT_FINALIZER)?;
    let lossy = lossy_v1::guard(&mut placement)?;
    let authors = Authors::from_memo(request.memo);
    let wait = match select(config, &placement, &authors) {
        Ok(mut selected) => {
            selected.notices.extend(lossy.map(|text| ("LossyVersion", text)));
            // Selecting takes a while, and the members' reports may have changed the status since.
            let latest = placement.api().cached().get(placement.metadata.name())?;
            let is_same = |it: &Placement| {
                (&it.metadata.uid, it.metadata.generation) == (&placement.metadata.uid, placement.metadata.generation)
            };
            report(latest.filter(is_same).as_ref().unwrap_or(&placement), selected)?
        }
        Err(error) if error.is_conflict() => return Err(error),
        Err(error) if survey::is_invalid(&error) => report_invalid(&placement, &error).map(|()| RESYNC)?,
        Err(error) => return report_stalled(&placement, &error).and(Err(error)),
    };
    Ok(Next::after(wait).with_memo(authors.to_memo()))
}

fn clean_up(placement: &Placement) -> Result<()> {
    if !placement.metadata.has_finalizer(keys::PLACEMENT_FINALIZER) {
        return Ok(());
    }
    if placement.has_usable_name() {
        History::of_policy(placement)?.delete_all()?;
        History::of_resources(placement)?.delete_all()?;
    }
    placement.api().remove_finalizer(&placement.metadata, keys::PLACEMENT_FINALIZER)?;
    placement.api().normal(&placement.metadata, "PlacementCleanupFinalizerRemoved", "The snapshots are deleted");
    Ok(())
}

fn select(config: &Config, placement: &Placement, authors: &Authors) -> Result<Selected> {
    let Survey { policies, resources, selection, terms, accepted, mistakes: found, draft } =
        Survey::take(config, placement, authors, Source::Cache)?;
    let encoded = Encoded::new(&draft)?;

    // A mistake that holds nothing is accepted, so that it cannot block a later edit.
    let is_held = !found.is_empty() && (!draft.held.is_empty() || policies.may_hold_members());
    let mistakes = is_held.then(|| found.join(", and "));
    let accepted = if is_held { mistakes::accept_the_rest(&terms, &accepted) } else { mistakes::accept_all(&terms) };
    let hold = mistakes.as_ref().filter(|_| !draft.held.is_empty()).map(|mistakes| {
        format!(
            "{mistakes}, so these are held and not removed: {}. Correct that, or take it out of the placement to remove them",
            messages::some(&draft.held)
        )
    });
    let mut notices: Vec<_> = terms.iter().filter_map(|term| Some(("Unmatched", term.mismatch.clone()?))).collect();
    notices.extend(
        bindings::warning(&selection, &config.exclusions, &PLACEMENTS.both()).map(|text| ("BindingLeftBehind", text)),
    );
    notices.extend(selection.warnings.iter().map(|text| ("NotLookedAt", text.clone())));
    notices.extend(draft.notices());
    // An edit's objects are frozen at once and before its policy, or a member that it adds would get what it drops.
    let pacing = if policies.is_edited() { Pacing::default() } else { config.pacing };
    let current = (!placement.spec.strategy.is_external()).then(|| resources.ensure(&encoded, pacing)).transpose()?;
    let mut selected = Selected {
        policy: policies.ensure(&accepted, mistakes)?,
        index: None,
        ids: selection.ids(),
        hold,
        notices,
        next: Error::gather(draft.unconfirmed.clone()).map(|()| if selection.needs_polling { POLL } else { RESYNC }),
    };
    let Some(current) = current else { return Ok(selected) };
    if let Some(due) = current.next_due {
        selected.notices.push(("", format!("a change waits for the next snapshot, at {due}")));
        let wait = Duration::try_from(due.duration_since(wasmfleet_sdk::now_precisely())).unwrap_or_default();
        selected.next = selected.next.map(|next| next.min(wait)).map_err(|error| error.retry_within(wait));
    } else {
        draft.announce_removals(placement, &current.index);
    }
    Ok(Selected { index: Some(current.index), ids: current.ids, ..selected })
}

/// Returns the time until the next reconcile.
fn report(placement: &Placement, mut selected: Selected) -> Result<Duration> {
    let members = selected.policy.decisions().len();
    let mut room = MAX_OBJECT_BYTES.saturating_sub(encoded_len(&placement.spec) + (members + 64) * MEMBER_ENTRY_BYTES);
    let fits = |id: &&ResourceId| room.checked_sub(encoded_len(id) + 1).inspect(|left| room = *left).is_some();
    let (fitting, all) = (selected.ids.iter().take_while(fits).count(), selected.ids.len());
    if fitting < all {
        selected.ids.truncate(fitting);
        selected
            .notices
            .push(("", format!("selectedResources lists only {fitting} of {all} objects, or it would not fit")));
    }

    let verdict = selected.policy.verdict(&placement.metadata);
    let (status, reason, message) = match (verdict, &selected.hold) {
        (None, _) => (Status::Unknown, PENDING, "The scheduler has not decided yet".into()),
        (Some(verdict), None) => (Status::of(verdict), verdict.reason.as_str(), verdict.message.clone()),
        (Some(verdict), Some(hold)) if stage::is_true(verdict) => (Status::False, stage::REMOVAL_HELD, hold.clone()),
        (Some(verdict), Some(hold)) => (Status::False, verdict.reason.as_str(), format!("{hold}. {}", verdict.message)),
    };
    let warnings: Vec<_> =
        selected.notices.iter().map(|(_, text)| text.clone()).filter(|text| !message.contains(text)).collect();
    let mut next = PlacementStatus {
        observed_resource_index: selected.index,
        selected_resources: selected.ids,
        ..placement.status.clone()
    };
    set_scheduled(placement, &mut next, status, reason, &messages::with_warnings(&message, &warnings));
    if !stage::say_the_same(&next, &placement.status) {
        // The later stages are written with it, or they would pass for being about the new snapshot.
        if verdict.is_some() {
            gather::add_stages(placement, &selected.policy, &mut next, gather::Reads::Untracked)?;
        } else {
            fold::await_scheduler(placement, &mut next);
        }
        publish::write(placement, next)?;
    }
    let said_before = scheduled(placement).map_or("", |scheduled| &scheduled.message);
    for (reason, text) in
        selected.notices.iter().filter(|(reason, text)| !reason.is_empty() && !said_before.contains(text))
    {
        log::info(text);
        placement.api().warning(&placement.metadata, reason, text);
    }
    selected.next
}

fn scheduled(placement: &Placement) -> Option<&wasmfleet_sdk::Condition> {
    conditions::find(&placement.status.conditions, &placement.condition_type(SCHEDULED))
}

fn set_scheduled(placement: &Placement, next: &mut PlacementStatus, status: Status, reason: &str, message: &str) {
    Stamp::of(&placement.metadata).set(
        &mut next.conditions,
        &placement.condition_type(SCHEDULED),
        status,
        reason,
        message,
    );
}

/// No snapshot is touched, so what is placed stays.
fn report_invalid(placement: &Placement, cause: &Error) -> Result<()> {
    let mut next = placement.status.clone();
    set_scheduled(placement, &mut next, Status::False, INVALID_SELECTORS, &cause.to_string());
    fold::take_back_successes(placement, &mut next);
    publish::write(placement, next)
}

/// The last verdict still holds for what is placed, so a failure that may pass only adds a warning to it.
fn report_stalled(placement: &Placement, cause: &Error) -> Result<()> {
    let mut next = placement.status.clone();
    let warning = format!("{STALLED}: {cause}");
    match placement.current(SCHEDULED) {
        Some(old) => {
            let message = messages::with_warnings(messages::without_warnings(&old.message), &[warning]);
            set_scheduled(placement, &mut next, Status::of(old), &old.reason, &message);
        }
        None => {
            set_scheduled(placement, &mut next, Status::Unknown, PENDING, &warning);
            fold::await_scheduler(placement, &mut next);
        }
    }
    publish::write(placement, next)
}
