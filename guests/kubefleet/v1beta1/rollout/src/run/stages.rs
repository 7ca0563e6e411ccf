//! Which member is in which stage, and what a stage's settings mean.

use std::collections::BTreeMap;
use std::time::Duration;

use fleet_rules::messages;
use fleet_v1beta1::run::{Stage, Task, TaskType};
use fleet_v1beta1::strategy::hundredths;
use serde::Deserialize;
use serde_json::json;
use wasmfleet_sdk::{MetaExt, ObjectMeta, Period};

/// KubeFleet cannot list any run or strategy while one has another unit.
const GO_UNITS: [&str; 8] = ["", "ns", "us", "\u{b5}s", "ms", "s", "m", "h"];

/// The members of each stage, in their order. Fails with a message for the user.
pub fn assign<'a>(stages: &[Stage], members: &[&'a ObjectMeta]) -> Result<Vec<Vec<&'a str>>, String> {
    let (mut assigned, mut stage_of) = (Vec::new(), BTreeMap::new());
    for (index, stage) in stages.iter().enumerate() {
        let name = &stage.name;
        if stages[..index].iter().any(|earlier| earlier.name == *name) {
            return Err(format!("Two stages have the name {name}"));
        }
        let own = check_tasks(stage)
            .and_then(|()| members_of(stage, members))
            .map_err(|fault| format!("The stage {name} is invalid: {fault}"))?;
        for member in &own {
            if let Some(earlier) = stage_of.insert(*member, name) {
                return Err(format!("The member {member} is in both the stages {earlier} and {name}"));
            }
        }
        assigned.push(own);
    }
    let unstaged =
        messages::some(members.iter().map(|member| member.name()).filter(|name| !stage_of.contains_key(name)));
    if unstaged.is_empty() { Ok(assigned) } else { Err(format!("These picked members are in no stage: {unstaged}")) }
}

fn members_of<'a>(stage: &Stage, members: &[&'a ObjectMeta]) -> Result<Vec<&'a str>, String> {
    let Some(selector) = &stage.label_selector else { return Ok(Vec::new()) };
    let selector = selector.checked().map_err(|error| error.to_string())?;
    let mut ranked = Vec::new();
    for member in members.iter().filter(|member| selector.matches(member.labels())) {
        let rank = match &stage.sorting_label_key {
            None => 0,
            Some(key) => member.label(key).and_then(|value| value.parse::<i64>().ok()).ok_or_else(|| {
                format!("it sorts by the label {key}, which is missing or no integer on {}", member.name())
            })?,
        };
        ranked.push((rank, member.name()));
    }
    ranked.sort_unstable();
    Ok(ranked.into_iter().map(|(_, name)| name).collect())
}

fn check_tasks(stage: &Stage) -> Result<(), String> {
    if let [one, other] = &stage.after_stage_tasks[..]
        && one.r#type == other.r#type
    {
        return Err(format!("it has two afterStageTasks of the type {:?}", one.r#type));
    }
    match stage.after_stage_tasks.iter().find(|task| task.r#type == TaskType::TimedWait && wait(task).is_none()) {
        Some(task) => {
            let given = task.wait_time.as_deref().unwrap_or_default();
            Err(format!("the waitTime {given:?} is not a time above zero in hours, minutes and seconds, such as 1h30m"))
        }
        None => Ok(()),
    }
}

pub fn wait(task: &Task) -> Option<Duration> {
    let text = task.wait_time.as_ref()?;
    let has_go_units = text.split(|c: char| c.is_ascii_digit() || c == '.').all(|unit| GO_UNITS.contains(&unit));
    Period::deserialize(json!(text)).ok().filter(|_| has_go_units).map(|period| period.0)
}

/// How many of its members may be under way at once.
pub fn concurrency(stage: &Stage, members: usize) -> usize {
    let given = stage.max_concurrency.as_ref().and_then(|given| hundredths(given, members));
    given.map_or(1, |hundredths| (hundredths / 100).max(1) as usize)
}
