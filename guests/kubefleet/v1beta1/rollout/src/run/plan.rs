//! A run's plan: making it once, and checking later that it still holds. Both are pure functions.

use fleet_v1beta1::binding::State;
use fleet_v1beta1::run::{ClusterUpdate, Run, RunStatus, Stage, StageStatus, Stages, Task, TaskStatus, TaskType};
use fleet_v1beta1::snapshot::PolicySnapshot;
use fleet_v1beta1::{keys, stage};
use wasmfleet_sdk::MetaExt;

use super::progress::{has_succeeded, is_under_way, was_skipped};
use super::stages;
use super::world::{Obstacle, World};

const DELETE_STAGE: &str = "kubernetes-fleet.io/deleteStage";

fn index_of(policy: &PolicySnapshot) -> &str {
    policy.metadata.label(keys::POLICY_INDEX).unwrap_or_default()
}

/// The status of an initialized run, but for its conditions, its resource snapshot and its overrides.
pub fn make(run: &Run, world: &World, strategy: Option<Stages>) -> Result<RunStatus, Obstacle> {
    let (placement, policy, verdict) = world.standing(run)?;
    if !stage::is_true(verdict) {
        return Err(Obstacle::Fatal(format!("The placement is not scheduled: {}", verdict.message)));
    }
    let picked: Vec<_> = world.picked().collect();
    let count = policy.policy().count().unwrap_or(picked.len());
    // After an eviction, the scheduler's verdict stands until it has picked again.
    let has_binding = |member: &String| picked.iter().any(|binding| binding.spec.target_cluster == *member);
    if picked.len() != count
        || picked.iter().any(|binding| binding.spec.scheduling_policy_snapshot_name != policy.metadata.name())
        || policy.decisions().iter().any(|decision| decision.selected && !has_binding(&decision.cluster_name))
    {
        return Err(Obstacle::Passing("The scheduler has not written all the bindings yet".into()));
    }
    if world.bindings.is_empty() {
        return Err(Obstacle::Fatal("The placement has no members to update or to leave".into()));
    }
    let Some(mut strategy) = strategy else {
        return Err(Obstacle::Fatal(format!("There is no strategy {}", run.spec.staged_rollout_strategy_name)));
    };
    for task in
        strategy.stages.iter_mut().flat_map(|it| it.before_stage_tasks.iter_mut().chain(&mut it.after_stage_tasks))
    {
        task.wait_time.take_if(|_| task.r#type == TaskType::Approval);
    }

    let members: Vec<_> = picked.iter().filter_map(|binding| world.members.get(&binding.spec.target_cluster)).collect();
    let assigned = stages::assign(&strategy.stages, &members).map_err(Obstacle::Fatal)?;
    let stages = strategy.stages.iter().zip(assigned).map(|(stage, members)| StageStatus {
        before_stage_task_status: task_statuses(
            &stage.before_stage_tasks,
            format!("{}-before-{}", run.metadata.name(), stage.name),
        ),
        after_stage_task_status: task_statuses(
            &stage.after_stage_tasks,
            format!("{}-after-{}", run.metadata.name(), stage.name),
        ),
        ..stage_status(&stage.name, members)
    });
    let dropped = world.bindings.iter().filter(|binding| binding.spec.state == State::Unscheduled);
    let mut dropped: Vec<_> = dropped.map(|binding| binding.spec.target_cluster.as_str()).collect();
    dropped.sort_unstable();
    dropped.dedup();
    Ok(RunStatus {
        policy_snapshot_index_used: index_of(policy).into(),
        policy_observed_cluster_count: Some(count as i64),
        applied_strategy: Some(placement.spec.strategy.apply_strategy.defaulted()),
        stages_status: stages.collect(),
        deletion_stage_status: Some(stage_status(DELETE_STAGE, dropped)),
        staged_update_strategy_snapshot: Some(strategy),
        ..RunStatus::default()
    })
}

fn stage_status(name: &str, members: Vec<&str>) -> StageStatus {
    let update = |name: &str| ClusterUpdate { cluster_name: name.into(), ..Default::default() };
    StageStatus { stage_name: name.into(), clusters: members.into_iter().map(update).collect(), ..Default::default() }
}

fn task_statuses(tasks: &[Task], request: String) -> Vec<TaskStatus> {
    let status = |task: &Task| TaskStatus {
        r#type: task.r#type,
        approval_request_name: if task.r#type == TaskType::Approval { request.clone() } else { String::new() },
        conditions: Vec::new(),
    };
    tasks.iter().map(status).collect()
}

/// A member that has joined or left since is no obstacle. The first waits for the next run, and the second is skipped.
pub fn check(run: &Run, world: &World) -> Result<(), Obstacle> {
    let ((placement, policy, _), status) = (world.standing(run)?, &run.status);
    let changed = |what: &str| Err(Obstacle::Fatal(format!("{what} since the run began. Start a new run")));
    if status.applied_strategy.unwrap_or_default() != placement.spec.strategy.apply_strategy {
        return changed("The placement's applyStrategy has changed");
    }
    let count = status.policy_observed_cluster_count.unwrap_or_default();
    if status.policy_snapshot_index_used != index_of(policy)
        || policy.policy().count().is_some_and(|now| now as i64 != count)
    {
        return changed("The placement's policy has changed");
    }
    let stages = status.staged_update_strategy_snapshot.as_ref().map_or(&[][..], |strategy| &strategy.stages);
    if !is_coherent(status, stages) {
        return Err(Obstacle::Fatal("The run's status contradicts itself. Start a new run".into()));
    }
    let still_there = |stage: &StageStatus| -> Vec<_> {
        stage
            .clusters
            .iter()
            .filter(|it| !was_skipped(it))
            .filter_map(|it| world.members.get(&it.cluster_name))
            .collect()
    };
    let planned: Vec<_> = status.stages_status.iter().map(still_there).collect();
    let assigned = match stages::assign(stages, &planned.concat()) {
        Ok(assigned) => assigned,
        Err(fault) => return changed(&format!("{fault}. Labels have changed")),
    };
    for ((stage, planned), assigned) in stages.iter().zip(planned).zip(assigned) {
        if !planned.iter().map(|member| member.name()).eq(assigned) {
            return changed(&format!("Labels have changed the members of the stage {}, or their order,", stage.name));
        }
    }
    Ok(())
}

fn is_coherent(status: &RunStatus, stages: &[Stage]) -> bool {
    let recorded = &status.stages_status;
    let types = |tasks: &[Task]| tasks.iter().map(|task| task.r#type).collect::<Vec<_>>();
    let recorded_types = |tasks: &[TaskStatus]| tasks.iter().map(|task| task.r#type).collect::<Vec<_>>();
    let fits = |(stage, own): (&Stage, &StageStatus)| {
        stage.name == own.stage_name
            && types(&stage.before_stage_tasks) == recorded_types(&own.before_stage_task_status)
            && types(&stage.after_stage_tasks) == recorded_types(&own.after_stage_task_status)
            && own.clusters.iter().filter(|it| is_under_way(it)).count()
                <= stages::concurrency(stage, own.clusters.len())
            && (!has_succeeded(&own.conditions) || own.clusters.iter().all(|it| has_succeeded(&it.conditions)))
    };
    let mut from_current =
        recorded.iter().chain(&status.deletion_stage_status).skip_while(|it| has_succeeded(&it.conditions)).skip(1);
    status.deletion_stage_status.is_some()
        && stages.len() == recorded.len()
        && stages.iter().zip(recorded).all(fits)
        && from_current
            .all(|later| !has_succeeded(&later.conditions) && later.clusters.iter().all(|it| it.conditions.is_empty()))
}
