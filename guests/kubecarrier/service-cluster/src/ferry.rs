//! The stand-in for KubeCarrier's ferry: one controller for all Ferries, with no Deployment behind it.

use wasmfleet_sdk::conditions::Status as ConditionStatus;
use wasmfleet_sdk::{Api, Cluster, HostError, MetaExt, Next, Result, SecretKey, Time};

use crate::kinds::{Condition, Ferry, KUBECONFIG_KEY, PAUSED, READY, Status, TERMINATING};
use crate::{Config, heartbeat};

pub fn reconcile(config: &Config, ferry: Ferry) -> Result<Next> {
    if ferry.metadata.is_deleting() {
        return report(&ferry, None).map(|()| Next::wait());
    }
    let secret = SecretKey::new(ferry.metadata.namespace(), &ferry.spec.kubeconfig_secret.name, KUBECONFIG_KEY);
    let answer = Cluster::kubeconfig(secret).probe(heartbeat::PATH, config.probe_timeout.0);
    match answer.as_ref().err().map(|error| (error, error.from_host())) {
        None | Some((_, Some(HostError::Unreachable(_)))) => {
            // The Ferry may have changed during a slow probe, and a conflict there must not cost the heartbeat.
            let reported = report(&ferry, None);
            heartbeat::post(&ferry.metadata, &answer).and(reported)?;
        }
        Some((cause, Some(HostError::BadConnection(_) | HostError::Denied(_)))) => {
            report(&ferry, Some(&cause.to_string()))?
        }
        // The Secret could not be read, which says nothing about it.
        Some((unknown, _)) => return Err(unknown.clone()),
    }
    Ok(Next::after(config.heartbeat_period.0))
}

fn report(ferry: &Ferry, unusable: Option<&str>) -> Result<()> {
    let status = next_status(ferry, unusable, &wasmfleet_sdk::now());
    if status == ferry.status { Ok(()) } else { Api::all().replace_status(&Ferry { status, ..ferry.clone() }).send() }
}

fn next_status(ferry: &Ferry, unusable: Option<&str>, now: &Time) -> Status {
    let mut status = Status { observed_generation: ferry.metadata.generation, ..ferry.status.clone() };
    let paused = ferry.spec.paused.as_deref() == Some("True") && !ferry.metadata.is_deleting();
    let (condition_status, reason, message) = match unusable {
        _ if ferry.metadata.is_deleting() => (ConditionStatus::False, TERMINATING, "It is being deleted"),
        _ if paused => (ConditionStatus::True, "Paused", "It is paused, and counts as ready"),
        Some(cause) => (ConditionStatus::False, "DeploymentUnready", cause),
        None => (ConditionStatus::True, "DeploymentReady", "The kubeconfig is usable"),
    };
    status.set(Condition::new(READY, condition_status, reason, message, now));
    if paused {
        status.set(Condition::new(PAUSED, ConditionStatus::True, "Paused", "spec.paused is True", now));
    } else if status.holds(PAUSED) {
        status.set(Condition::new(PAUSED, ConditionStatus::False, "UnPaused", "It is no longer paused", now));
    }
    status
}
