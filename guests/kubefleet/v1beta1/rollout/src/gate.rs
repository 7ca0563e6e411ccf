//! Asks the policies at `fleet/gate` whether a member may change.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;

use fleet_rules::hub::policies::{self, Policies};
use fleet_rules::hub::settings;
use fleet_v1beta1::binding::Binding;
use fleet_v1beta1::kinds::MEMBERS;
use fleet_v1beta1::placement::Placement;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use wasmfleet_sdk::points::{self, FLEET_GATE};
use wasmfleet_sdk::{Context, Error, Metadata, Result, Time, now, now_precisely};

use crate::Config;

/// When a policy is asked again after it has failed or denied.
const RETRY_SECONDS: i64 = 15;
/// A reconcile asks nothing more after this long, or a slow policy would have it run out of time.
const MAX_ASKING_SECONDS: i64 = 3;
/// A nearer time is left out of the message. A policy that polls would otherwise have the status written each time.
const SHOWN_FROM_SECONDS: i64 = 120;

/// The cause of a failure begins with this.
pub const REFUSAL_WORDS: &str = "a gate refused";
pub const HOLD_WORDS: &str = "A gate holds";
const UNASKED_WORDS: &str = "the policies at fleet/gate are slow, and have not been asked about it yet";

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Allow,
    /// `until` is in seconds since the epoch.
    Hold {
        message: String,
        until: i64,
    },
    Fail(String),
}

impl Answer {
    /// For a wait whose end nobody has named.
    pub fn retry(message: String, now: i64) -> Self {
        Self::Hold { message, until: now + RETRY_SECONDS }
    }

    /// Keeps the message that is `shown`, unless there is news. Writing one triggers the next question, so a reason that
    /// quotes a measurement would have the policy asked without end.
    pub fn steady(self, shown: Option<&str>) -> Self {
        let gist = |message: &str| {
            let (head, reason) = message.split_once(": ").unwrap_or((message, ""));
            (head.to_owned(), reason.replace(|it: char| it.is_ascii_digit() || it == '.', ""))
        };
        match (self, shown) {
            (Self::Hold { message, until }, Some(shown))
                if message.ends_with(UNASKED_WORDS) || gist(&message) == gist(shown) =>
            {
                Self::Hold { message: shown.into(), until }
            }
            (answer, _) => answer,
        }
    }
}

/// A member on which the change is available.
#[derive(Clone, Serialize)]
pub struct Done {
    pub name: String,
    pub since: Time,
}

pub struct Gate<'a> {
    config: &'a Config,
    placement: &'a Placement,
    run: Option<&'a str>,
    began: Timestamp,
    /// None if nothing is attached.
    policies: OnceCell<Result<Option<Policies>>>,
    /// By question, since a reconcile plans twice.
    answers: RefCell<BTreeMap<String, Answer>>,
    /// The first member for which there was no time.
    pub first_unasked: OnceCell<String>,
}

impl<'a> Gate<'a> {
    pub fn new(config: &'a Config, placement: &'a Placement, run: Option<&'a str>) -> Self {
        Self {
            config,
            placement,
            run,
            began: now_precisely(),
            policies: OnceCell::new(),
            answers: RefCell::default(),
            first_unasked: OnceCell::new(),
        }
    }

    /// Whatever goes wrong holds the member.
    pub fn ask(&self, binding: &Binding, snapshot: &str, done: &[Done]) -> Answer {
        let member = &binding.spec.target_cluster;
        let answer = match self.policies.get_or_init(|| self.attached()) {
            Ok(None) => Ok(Answer::Allow),
            Ok(Some(policies)) => self.consult(policies, binding, snapshot, done),
            Err(error) => Err(error.clone()),
        };
        answer.unwrap_or_else(|error| Answer::retry(format!("{member} waits, since {error}"), now().0.as_second()))
    }

    fn attached(&self) -> Result<Option<Policies>> {
        let required = settings::names(self.config.required_policies.clone());
        let policies = self.placement.policies(&self.placement.picked_members(), &required)?;
        Ok((!policies::attached(FLEET_GATE, &self.placement.metadata)?.is_empty()).then_some(policies))
    }

    fn consult(&self, policies: &Policies, binding: &Binding, snapshot: &str, done: &[Done]) -> Result<Answer> {
        let name = &binding.spec.target_cluster;
        let Some(Metadata { metadata: member }) = MEMBERS.api::<Value>(None).get_view(name)? else {
            return Err(Error::new("it has left the fleet"));
        };
        let old = binding.was_ever_bound().then_some(&binding.spec.resource_snapshot_name);
        let question = json!({
            "cluster": policies::summary(&member), "oldSnapshot": old, "newSnapshot": snapshot, "done": done,
            "holds": [], "failures": [],
        });
        let key = fleet_rules::go_json::fingerprint(&question);
        if let Some(known) = self.answers.borrow().get(&key) {
            return Ok(known.clone());
        }
        let time = now();
        if now_precisely().duration_since(self.began).as_secs() >= MAX_ASKING_SECONDS
            && !self.answers.borrow().is_empty()
        {
            self.first_unasked.get_or_init(|| name.clone());
            return Err(Error::new(UNASKED_WORDS));
        }
        let context =
            json!({"placement": policies.context["placement"], "run": self.run, "now": time, "subject": name});
        let answered = points::consult(FLEET_GATE, &question, &context)
            .and_then(|answer| serde_json::from_value(answer).context("a policy's answer cannot be read"));
        let answer = match answered {
            Ok(gate) => interpret(&gate, time.0.as_second()),
            Err(error) => Answer::retry(format!("{name} waits, since {error}"), time.0.as_second()),
        };
        self.answers.borrow_mut().insert(key, answer.clone());
        Ok(answer)
    }
}

fn interpret(gate: &points::Gate, now: i64) -> Answer {
    let member = &gate.cluster.name;
    if !gate.failures.is_empty() {
        return Answer::Fail(format!("{REFUSAL_WORDS} {member}: {}", gate.failures.join("; ")));
    }
    let ends = || gate.holds.iter().map(|hold| hold.until.0);
    let (Some(first), Some(last)) = (ends().min(), ends().max()) else { return Answer::Allow };
    let end = if last.as_second() - now > SHOWN_FROM_SECONDS { format!(" until {last}") } else { String::new() };
    let reasons: Vec<_> = gate.holds.iter().map(|hold| hold.reason.as_str()).collect();
    // The policy that named the first time may want to fail the rollout by then.
    Answer::Hold {
        message: format!("{HOLD_WORDS} {member}{end}: {}", reasons.join("; ")),
        until: first.as_second().max(now + 1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_measurement_alone_is_no_news_but_a_new_end_is() {
        let shown = "A gate holds a until 2030: the rate is 0.25";
        let is_kept =
            |message: &str| Answer::retry(message.into(), 0).steady(Some(shown)) == Answer::retry(shown.into(), 0);
        assert!(is_kept("A gate holds a until 2030: the rate is 1") && is_kept(UNASKED_WORDS));
        assert!(
            !is_kept("A gate holds a until 2031: the rate is 0.25") && !is_kept("A gate holds a until 2030: no data")
        );
    }

    #[test]
    fn a_failure_outweighs_any_hold_and_the_first_hold_to_end_says_when_to_ask_again() {
        let answer = |mut gate: Value| {
            gate["cluster"] = json!({"name": "a", "labels": {}});
            interpret(&serde_json::from_value(gate).unwrap(), 60)
        };
        let hold = |time: &str| json!({"until": format!("1970-01-01T{time}:00Z"), "reason": time});
        let held = |message: &str, until| Answer::Hold { message: message.into(), until };
        assert_eq!(answer(json!({})), Answer::Allow);
        assert_eq!(answer(json!({"holds": [hold("00:00")]})), held("A gate holds a: 00:00", 61));
        assert_eq!(
            answer(json!({"holds": [hold("01:00"), hold("00:02")]})),
            held("A gate holds a until 1970-01-01T01:00:00Z: 01:00; 00:02", 120)
        );
        assert_eq!(
            answer(json!({"holds": [hold("01:00")], "failures": ["bad"]})),
            Answer::Fail("a gate refused a: bad".into())
        );
    }
}
