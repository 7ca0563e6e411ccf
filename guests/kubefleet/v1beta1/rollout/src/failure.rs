//! Whether a snapshot has failed on the members that have it, by a health verdict or by the deadline.
//!
//! A member's deadline runs by its own heartbeats, and starts over after a gap in them. So time in which the member,
//! the hub's API server or the hub's host was down never counts.

use std::collections::BTreeMap;
use std::time::Duration;

use fleet_rules::membership::{AgentStatus, HEALTHY, MEMBER_AGENT, member_namespace};
use fleet_rules::messages;
use fleet_rules::pacing::Pace;
use fleet_v1beta1::binding::Binding;
use fleet_v1beta1::kinds::{MEMBERS, WORKS};
use fleet_v1beta1::member::MemberCluster;
use fleet_v1beta1::stage::{self, APPLIED, AVAILABLE, MANIFEST_FAILED, OVERRIDDEN, WORK_SYNCHRONIZED};
use fleet_v1beta1::work::{self, Work};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wasmfleet_sdk::conditions::{self, Status};
use wasmfleet_sdk::{MetaExt, Next, ObjectMeta, Result, View};

const PAUSE_MS_PER_MEMBER: i64 = 2;
/// A memo is small, and any one member that is late fails the rollout.
const MAX_CLOCKS: usize = 200;
/// How late a heartbeat may be, beyond half a period.
const SLACK_SECONDS: i64 = 5;

/// What a rolling update or a run remembers. Losing it only starts the deadlines over.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memo {
    pacing: Option<Value>,
    #[serde(skip)]
    pace: Pace,
    /// By member.
    clocks: BTreeMap<String, Clock>,
    /// The member that the gates had no time for. It comes first the next time, or it might never be asked about.
    pub unasked: Option<String>,
}

/// Times are the member's, in seconds since the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Clock {
    /// The binding's.
    generation: i64,
    /// The first heartbeat that came after the member was seen to be unavailable.
    start: Option<i64>,
    last: i64,
}

impl Clock {
    fn after(before: Option<Self>, generation: i64, heartbeat: i64, period: i64) -> Self {
        let start = match before.filter(|before| before.generation == generation) {
            None => None,
            Some(before) if heartbeat == before.last => before.start,
            Some(before) if (0..=period * 3 / 2 + SLACK_SECONDS).contains(&(heartbeat - before.last)) => {
                before.start.or(Some(heartbeat))
            }
            Some(_) => Some(heartbeat),
        };
        Self { generation, start, last: heartbeat }
    }

    fn elapsed(self) -> Duration {
        Duration::from_secs(self.start.map_or(0, |start| (self.last - start).unsigned_abs()))
    }
}

#[derive(Deserialize)]
pub struct Heartbeat(pub MemberCluster);

impl View for Heartbeat {
    const FIELDS: &[&str] = &["/spec/heartbeatPeriodSeconds", "/status/agentStatus"];
}

#[derive(Deserialize)]
struct Report(Work);

impl View for Report {
    const FIELDS: &[&str] = &["/metadata/generation", "/status/conditions"];
}

impl Memo {
    pub fn read(memo: Option<Value>) -> Self {
        let earlier = memo.and_then(|memo| serde_json::from_value(memo).ok()).unwrap_or_default();
        Self { pace: Pace::begin(PAUSE_MS_PER_MEMBER), ..earlier }
    }

    /// See [`Pace::pause`].
    pub fn pause(&self) -> Option<Next> {
        self.pace.pause(self.pacing.clone()).map(|pause| pause.with_memo(json!(self)))
    }

    /// Ends a reconcile that has read so many members. `until` is in seconds since the epoch.
    pub fn next(self, members: usize, until: Option<i64>) -> Next {
        let after = |until: i64| {
            Next::after(Duration::from_secs((until - wasmfleet_sdk::now().0.as_second()).max(0).unsigned_abs()))
        };
        until.map_or(Next::wait(), after).with_memo(json!(Self { pacing: Some(self.pace.memo(members)), ..self }))
    }

    /// One of these members on which its snapshot has failed, and why. The clocks of all other members stop.
    pub fn find_failure<'a>(
        &mut self,
        placement: &ObjectMeta,
        changed: &[&'a Binding],
        deadline: Option<Duration>,
    ) -> Result<Option<(&'a Binding, String)>> {
        let before = std::mem::take(&mut self.clocks);
        if let Some(found) = changed.iter().find_map(|binding| Some((*binding, verdict_against(binding)?))) {
            return Ok(Some(found));
        }
        let Some(deadline) = deadline else { return Ok(None) };
        let mut failure = None;
        for binding in changed.iter().filter(|binding| is_on_the_clock(binding)).take(MAX_CLOCKS) {
            let name = &binding.spec.target_cluster;
            let Some(Heartbeat(member)) = MEMBERS.api::<Value>(None).get_view(name)? else { continue };
            let Some(agent) = AgentStatus::find(&member.status.agent_status, MEMBER_AGENT) else { continue };
            let is_healthy = conditions::status(&agent.conditions, HEALTHY) != Some(Status::False);
            let Some(heartbeat) = agent.last_received_heartbeat.as_ref().filter(|_| is_healthy) else { continue };
            let clock = Clock::after(
                before.get(name).copied(),
                binding.metadata.generation.unwrap_or_default(),
                heartbeat.0.as_second(),
                member.spec.heartbeat_period_seconds.unwrap_or(60).into(),
            );
            self.clocks.insert(name.clone(), clock);
            if failure.is_none()
                && clock.elapsed() >= deadline
                && (is_undeliverable(binding) || is_still_unavailable(placement, name)?)
            {
                let lacking = [OVERRIDDEN, WORK_SYNCHRONIZED, APPLIED, AVAILABLE]
                    .into_iter()
                    .filter_map(|it| binding.current(it))
                    .find(|it| !stage::is_true(it));
                let lacking = lacking.map_or("", |condition| messages::without_warnings(&condition.message));
                let cause = format!("it was not available on {name} within the deadline of {deadline:?}: {lacking}");
                failure = Some((*binding, cause));
            }
        }
        Ok(failure)
    }
}

fn verdict_against(binding: &Binding) -> Option<String> {
    let is_current = [APPLIED, AVAILABLE].iter().any(|stage| binding.verdict(stage) == Some(false));
    let mut listed = binding.status.troubles.failed_placements.iter();
    let failed = listed.find(|failed| is_current && failed.condition.reason == MANIFEST_FAILED)?;
    Some(format!("on {}, {}: {}", binding.spec.target_cluster, failed.object.id, failed.condition.message))
}

/// Whether the objects are at fault for having no Works, as with an override that does not fit them.
fn is_undeliverable(binding: &Binding) -> bool {
    let mut stages = [OVERRIDDEN, WORK_SYNCHRONIZED].into_iter().filter_map(|stage| binding.current(stage));
    stages.any(|it| !stage::is_true(it) && !it.message.contains("policy") && !it.message.contains("forbidden"))
}

/// Whether its deadline runs: the hub has done its part, and no policy keeps the member from reporting.
fn is_on_the_clock(binding: &Binding) -> bool {
    (binding.verdict(WORK_SYNCHRONIZED) == Some(true) || is_undeliverable(binding))
        && binding.verdict(AVAILABLE) != Some(true)
        && !binding.only_reports()
        && !binding.is_held_by_policy()
}

/// The binding only repeats the member's reports, and whatever copies them may be down.
fn is_still_unavailable(placement: &ObjectMeta, member: &str) -> Result<bool> {
    let selector = work::of_placement(placement.name(), placement.namespace.as_deref());
    let works = WORKS.api::<Value>(Some(&member_namespace(member))).live().list_view(&selector)?;
    Ok(works.iter().any(|Report(work)| !work.metadata.is_deleting() && work.verdict(AVAILABLE) != Some(true)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With a heartbeat that is due every 60 s.
    fn elapsed(heartbeats: &[i64]) -> u64 {
        let clock = heartbeats.iter().fold(None, |before, heartbeat| Some(Clock::after(before, 1, *heartbeat, 60)));
        clock.unwrap().elapsed().as_secs()
    }

    #[test]
    fn a_deadline_counts_only_heartbeats_that_come_after_the_change_and_without_a_gap() {
        assert_eq!(elapsed(&[0, 60, 120, 120, 190]), 130);
        assert_eq!(elapsed(&[0, 60, 120, 240]), 0);
        assert_eq!(elapsed(&[0, 0, 0]), 0);
        assert_eq!(elapsed(&[0, 60, 120, 900]), 0);
        assert_eq!(elapsed(&[0, 60, 120, 900, 960]), 60);
        assert_eq!(elapsed(&[900, 960, 1020, 0]), 0);
    }

    #[test]
    fn another_change_of_the_member_starts_its_deadline_over() {
        let running = Clock { generation: 1, start: Some(0), last: 600 };
        assert_eq!(Clock::after(Some(running), 2, 660, 60).elapsed(), Duration::ZERO);
    }
}
