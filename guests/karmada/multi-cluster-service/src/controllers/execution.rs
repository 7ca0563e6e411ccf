//! Applies a Push member's Works to it, repairs drift, and removes what a deleted Work held.

use fleet_rules::member::secrets;
use serde_json::json;
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{Api, Context, Controller, Error, HostError, MetaExt, Next, Result};

use crate::keys::{self, EXECUTION_FINALIZER, OLD_WORK_ID, WORK_ID};
use crate::manifest::Identity;
use crate::member::{Cluster, Member};
use crate::target::Target;
use crate::work::{APPLIED, REMOVED, Role, TRIGGER_FIELDS, Work};
use crate::{orphaned_slices, status};

pub fn controller() -> Controller<'static> {
    Controller::new("execution-controller", reconcile).wake_on(TRIGGER_FIELDS)
}

fn reconcile(work: Work) -> Result<Next> {
    let Some(name) = work.cluster() else { return Ok(Next::wait()) };
    match Api::<Cluster>::all().get_view::<Member>(name)? {
        Some(member) if !member.spec.is_push() => {}
        member if work.metadata.is_deleting() => clean_up(&work, name, member)?,
        Some(member) if work.role() == Role::Service && member.is_ready() && !work.is_suppressed() => {
            execute(work.clone(), &member)?;
            orphaned_slices::remove(&work, &member)?;
        }
        Some(member) => execute(work, &member)?,
        None => {}
    }
    Ok(Next::wait())
}

fn execute(mut work: Work, member: &Member) -> Result<()> {
    let api = Api::<Work>::namespaced(work.metadata.namespace());
    // A reconcile is triggered when an unready member becomes ready again.
    let applies = !work.is_suppressed() && member.is_ready();
    let mut failures = 0;
    let mut result = Ok(());
    if applies {
        ensure_finalizer_and_id(&api, &mut work)?;
        let errors = apply_all(&work, member);
        failures = errors.len();
        result = Error::gather(errors);
    }
    if result.as_ref().is_err_and(Error::is_conflict) {
        return result;
    }

    let stamp = Stamp::of(&work.metadata);
    let (reason, dispatching) = match work.is_suppressed() {
        true => ("SuspendDispatching", "The Work is kept from the member"),
        false => ("Dispatching", "The Work goes to the member"),
    };
    let mut next = work.status.clone();
    let switched = stamp.set(&mut next.conditions, "Dispatching", (!work.is_suppressed()).into(), reason, dispatching);
    let total = work.spec.workload.manifests.len();
    let count = total - failures;
    let (reason, cause) = match &result {
        Ok(()) => ("AppliedSuccessful", String::new()),
        Err(error) => ("AppliedFailed", format!(": {error}")),
    };
    let message = format!("{count} of {total} manifests are applied{cause}");
    let mut applied_changed = false;
    if applies {
        applied_changed = stamp.set(&mut next.conditions, APPLIED, result.is_ok().into(), reason, &message);
    }
    status::write(&work, &work.status, &next)?;
    if switched {
        api.normal(&work.metadata, "WorkDispatching", dispatching);
    }
    if result.is_err() {
        api.warning(&work.metadata, "SyncFailed", &message);
    } else if applied_changed {
        api.normal(&work.metadata, "SyncSucceed", &message);
    }
    result
}

/// Adds the finalizer and the ID label, which a Work that someone else wrote may lack.
fn ensure_finalizer_and_id(api: &Api<Work>, work: &mut Work) -> Result<()> {
    api.add_finalizer(&mut work.metadata, EXECUTION_FINALIZER)?;
    if work.metadata.label(WORK_ID).is_none_or(str::is_empty) {
        let labels = json!({WORK_ID: keys::new_id(), OLD_WORK_ID: null});
        let patch = json!({"metadata": {"resourceVersion": work.metadata.resource_version, "labels": labels}});
        *work = api.merge_patch(work.metadata.name(), &patch).stored()?;
    }
    Ok(())
}

fn for_each_target(work: &Work, member: &Member, step: impl Fn(&Target) -> Result<()>) -> Vec<Error> {
    let visit = |object| {
        let Identity { kind, namespace, name, .. } = Identity::of(object);
        Target::new(object, work, member)
            .and_then(|target| step(&target))
            .context(format_args!("{kind} {namespace}/{name}"))
            .err()
            .map(|error| secrets::redact(error, &secrets::values(object)))
    };
    work.spec.workload.manifests.iter().filter_map(visit).collect()
}

fn apply_all(work: &Work, member: &Member) -> Vec<Error> {
    for_each_target(work, member, |target| target.apply())
}

fn clean_up(work: &Work, name: &str, member: Option<Member>) -> Result<()> {
    if !work.metadata.has_finalizer(EXECUTION_FINALIZER) {
        return Ok(());
    }
    let is_lost = |member: &Option<Member>| {
        member.as_ref().is_none_or(|member| member.metadata.is_deleting() && !member.is_ready())
    };
    match &member {
        _ if is_lost(&member) && is_lost(&Api::<Cluster>::all().live().get_view(name)?) => {}
        Some(member) if member.is_ready() => {
            let mut applicable = work.clone();
            applicable.spec.workload.manifests.retain(|object| Identity::of(object).is_complete());
            let errors =
                for_each_target(&applicable, member, |target| target.remove(work.spec.preserve_resources_on_deletion));
            // A manifest that could never be applied must not hold its Work for ever.
            let was_refused = conditions::status(&work.status.conditions, APPLIED) == Some(Status::False);
            let never_applied = |error: &Error| match error.from_host() {
                Some(HostError::UnknownKind(_) | HostError::Invalid(_)) => true,
                Some(HostError::Denied(_)) => was_refused,
                _ => false,
            };
            Error::gather(errors.into_iter().filter(|error| !never_applied(error)))
                .or_else(|error| report_refusal(work, &error).and(Err(error)))?;
        }
        // The finalizer stays until the member recovers or its Cluster is deleted.
        _ => return Ok(()),
    }
    Api::<Work>::all().remove_finalizer(&work.metadata, EXECUTION_FINALIZER)
}

fn report_refusal(work: &Work, error: &Error) -> Result<()> {
    let (mut next, message) = (work.status.clone(), format!("cannot remove {error}"));
    Stamp::of(&work.metadata).set(&mut next.conditions, REMOVED, Status::False, "DeletionRefused", &message);
    if !error.is_conflict() && status::write(work, &work.status, &next)? {
        Api::<Work>::all().warning(&work.metadata, "DeletionRefused", &message);
    }
    Ok(())
}
