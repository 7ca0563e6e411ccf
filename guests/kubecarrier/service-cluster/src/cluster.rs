//! The ServiceCluster controller: keeps the Ferry, notices missing heartbeats, and sums both up as `Ready`.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use wasmfleet_sdk::conditions::Status as ConditionStatus;
use wasmfleet_sdk::{Api, Error, MetaExt, Next, ObjectMeta, Result, Time, now_precisely, owners};

use crate::Config;
use crate::kinds::{Condition, DELETING, Ferry, REACHABLE, READY, ServiceCluster, Spec, Status};

const TIMED_OUT: &str = "GracePeriodTimeout";

pub fn reconcile(config: &Config, mut cluster: ServiceCluster) -> Result<Next> {
    let mut status = cluster.status.clone();
    let mut timer = None;
    if cluster.metadata.is_deleting() {
        let deleting =
            Condition::new(READY, ConditionStatus::False, DELETING, "It is being deleted", &wasmfleet_sdk::now());
        status.set(deleting.with_heartbeat());
    } else {
        let ferry = ensure_ferry(&cluster)?;
        timer = evaluate(&mut status, &ferry, config.grace_period.0, now_precisely());
        status.observed_generation = cluster.metadata.generation;
    }
    if status.differs_beyond_heartbeats(&cluster.status) {
        cluster.status = status;
        Api::all().replace_status(&cluster).send()?;
    }
    Ok(timer.map_or(Next::wait(), Next::after))
}

fn ensure_ferry(cluster: &ServiceCluster) -> Result<Ferry> {
    let (ferries, name) = (Api::<Ferry>::namespaced(cluster.metadata.namespace()), cluster.metadata.name());
    let (owner, secret) = (owners::controller(cluster), &cluster.spec.kubeconfig_secret);
    let Some(ferry) = ferries.get(name)? else {
        let metadata =
            ObjectMeta { name: Some(name.into()), owner_references: Some(vec![owner]), ..Default::default() };
        let spec = Spec { kubeconfig_secret: secret.clone(), paused: None };
        return ferries.create(&Ferry { metadata, spec, status: Status::default() }).stored();
    };
    match owners::controller_of(&ferry.metadata) {
        Some(other) if other.uid != owner.uid => {
            Err(Error::new(format!("the Ferry {name} is controlled by another owner, {} {}", other.kind, other.name)))
        }
        Some(_) if ferry.spec.kubeconfig_secret == *secret => Ok(ferry),
        _ => {
            let others = ferry.metadata.owner_references.iter().flatten().filter(|other| other.uid != owner.uid);
            let metadata = json!({"resourceVersion": ferry.metadata.resource_version, "ownerReferences": others.chain([&owner]).collect::<Vec<_>>()});
            ferries.merge_patch(name, &json!({"metadata": metadata, "spec": {"kubeconfigSecret": secret}})).stored()
        }
    }
}

/// Returns how long to wait before the last heartbeat has to be looked at again.
fn evaluate(status: &mut Status, ferry: &Ferry, grace: Duration, now: Timestamp) -> Option<Duration> {
    let time = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
    let condition = |name, condition_status, reason, message: &str| {
        Condition::new(name, condition_status, reason, message, &time).with_heartbeat()
    };
    let unready = match ferry.status.find(READY).filter(|ready| ready.status != "True") {
        Some(ready) => format!("The Ferry is not ready: {}", ready.message),
        None => "The Ferry is not ready".into(),
    };
    status.set(match ferry.is_ready() {
        true => condition("ControllerReady", ConditionStatus::True, "Ready", "The Ferry is ready"),
        false => condition("ControllerReady", ConditionStatus::False, "Unready", &unready),
    });

    let mut timer = None;
    match status.find(REACHABLE).cloned() {
        None => status.set(condition(REACHABLE, ConditionStatus::Unknown, TIMED_OUT, "No heartbeat has arrived yet")),
        Some(last) if last.status == "Unknown" && last.reason == TIMED_OUT => {}
        Some(Condition { last_heartbeat_time, .. }) => {
            let beat = last_heartbeat_time.unwrap_or(Time(Timestamp::UNIX_EPOCH));
            let left_ms = grace.as_millis().cast_signed() - now.duration_since(beat.0).as_millis();
            match u64::try_from(left_ms) {
                Ok(left_ms) => timer = Some(Duration::from_millis(left_ms.saturating_add(1000))),
                Err(_) => {
                    let stopped =
                        condition(REACHABLE, ConditionStatus::Unknown, TIMED_OUT, "The heartbeats have stopped");
                    status.set(Condition { last_heartbeat_time: Some(beat), ..stopped });
                }
            }
        }
    }

    let why = status.find(REACHABLE).map(|reachable| reachable.message.clone()).unwrap_or_default();
    status.set(if !ferry.is_ready() {
        condition(READY, ConditionStatus::False, "FerryControllerUnready", &unready)
    } else if !status.holds(REACHABLE) {
        condition(READY, ConditionStatus::False, "ServiceClusterUnreachable", &why)
    } else {
        condition(READY, ConditionStatus::True, "ComponentsReady", "The cluster can be used")
    });
    timer
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRACE: Duration = Duration::from_secs(40);

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    fn unready_ferry() -> Ferry {
        serde_json::from_value(json!({"metadata": {"generation": 1}})).unwrap()
    }

    #[test]
    fn the_timer_counts_from_the_heartbeat_even_while_the_ferry_is_unready() {
        let mut status = Status::default();
        status.set(Condition::new(REACHABLE, ConditionStatus::True, "", "", &Time(at(100))).with_heartbeat());
        assert_eq!(evaluate(&mut status, &unready_ferry(), GRACE, at(130)), Some(Duration::from_secs(11)));
        assert_eq!(evaluate(&mut status, &unready_ferry(), GRACE, at(140)), Some(Duration::from_secs(1)));
        assert!(status.holds(REACHABLE));
        assert_eq!(evaluate(&mut status, &unready_ferry(), GRACE, at(141)), None);
        let reachable = status.find(REACHABLE).unwrap();
        assert_eq!((reachable.reason.as_str(), &reachable.last_heartbeat_time), (TIMED_OUT, &Some(Time(at(100)))));
    }

    #[test]
    fn a_cluster_that_never_had_a_heartbeat_never_claims_that_they_stopped() {
        let mut status = Status::default();
        evaluate(&mut status, &unready_ferry(), GRACE, at(0));
        let first = status.clone();
        assert_eq!(evaluate(&mut status, &unready_ferry(), GRACE, at(1000)), None);
        assert!(!status.differs_beyond_heartbeats(&first));
        assert_eq!(status.find(REACHABLE).unwrap().message, "No heartbeat has arrived yet");
    }
}
