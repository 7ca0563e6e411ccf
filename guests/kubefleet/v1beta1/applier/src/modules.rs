//! What is particular to the Works that carry Modules. See [`fleet_rules::modules`].

use fleet_rules::applier::intent::{self, MembershipState};
use fleet_rules::applier::{Applier, Scope};
use fleet_rules::json::{items, text};
use fleet_rules::member::last_applied;
use fleet_rules::modules::{
    CODE_CHUNKS, ENVELOPE_PREFIX, INSTALLER, MEMBER_VARIABLE, MODULES, REFUSAL_WORDS, is_code, is_module,
};
use fleet_rules::{ResourceId, V1BETA1};
use fleet_v1beta1::work::Work;
use serde_json::{Value, json};
use wasmfleet_sdk::conditions::Stamp;
use wasmfleet_sdk::{Error, MetaExt, Metadata, Module, Result};

use crate::availability::Availability;
use crate::finding::{Reason, Verdict};
use crate::{manifest, status};

const CLASS: &str = "wasmfleet.dev/class";
/// The member's own values for these must not be merged with the hub's. Its log level and recording stay.
const REPLACED_FIELDS: [&str; 8] =
    ["source", "config", "connections", "permissions", "http", "limits", "policies", "probation"];
/// The reasons of `Ready` for which the host does not try again.
const FINAL_REASONS: [&str; 9] = [
    "RolledBack",
    "SourceRefused",
    "InvalidSpec",
    "InvalidComponent",
    "DescribeFailed",
    "UnknownBuiltin",
    "UnknownPolicy",
    "PrimaryUnusable",
    "Unreadable",
];

/// It goes by what never changes about a Work, so that one applier has it for life.
pub fn are_in(work: &Work) -> bool {
    work.envelope().is_some_and(|envelope| envelope.namespace.is_empty() && envelope.name.starts_with(ENVELOPE_PREFIX))
}

pub fn permit_check(module: Module<'_>) -> Module<'_> {
    module.permit(MODULES.permission(&["get"]).named(INSTALLER))
}

/// Answers for the installer if there is none. What one has installed before stays.
pub fn refuse_without_installer(applier: Applier, work: &Work) -> Result<()> {
    let installer = MODULES.api::<Value>(None).wake_on(&["/status/conditions/*/reason"]).get(INSTALLER)?;
    // A host without the flag lacks the builtin.
    if installer.is_some_and(|installer| condition(&installer, "Ready")["reason"] != "UnknownBuiltin") {
        return Ok(());
    }
    if work.metadata.is_deleting() || intent::state(applier)? == MembershipState::Leaving {
        return applier.works().remove_finalizer(&work.metadata, applier.fleet.work_finalizer);
    }
    let cause = format!("{} {REFUSAL_WORDS}, as its host runs without --accept-modules", applier.member.name);
    let mut refusal = status::blocked(work, &Error::new(cause), &Stamp::of(&work.metadata));
    refusal.manifest_conditions.clear();
    if refusal == work.status { Ok(()) } else { applier.write_status(&work.metadata, &refusal) }
}

/// Gives each Module the member's name, and the installer's class, so that the host which accepts it also runs it.
pub fn localize(work: &mut Work, member: &str) -> Result<()> {
    let installer = MODULES.api::<Value>(None).get_view::<Metadata>(INSTALLER)?;
    let class = installer.as_ref().and_then(|installer| installer.metadata.label(CLASS));
    for manifest in work.spec.workload.manifests.iter_mut().filter(|manifest| is_module(&ResourceId::of(manifest))) {
        *manifest = serde_json::from_str(&manifest.to_string().replace(MEMBER_VARIABLE, member))?;
        fleet_rules::json::remove(manifest, "/metadata/labels", &[CLASS]);
        if let Some(class) = class {
            manifest["metadata"]["labels"][CLASS] = json!(class);
        }
    }
    Ok(())
}

/// Fails if the object is not this applier's to write.
pub fn check(applier: Applier, id: &ResourceId) -> Result<(), Verdict> {
    let refusal = match (applier.scope == Scope::Modules, is_module(id) || is_code(id)) {
        (true, true) if id.name == INSTALLER => "it repairs the other Modules, so the hub cannot change it".into(),
        (true, false) => format!("an envelope that is named {ENVELOPE_PREFIX}* holds only Modules and CodeChunks"),
        (false, true) => format!("it has to be in a ClusterResourceEnvelope that is named {ENVELOPE_PREFIX}*"),
        _ => return Ok(()),
    };
    Err(Reason::ManifestApplyFailed.saying(refusal))
}

/// No Work owns a CodeChunk. Several Modules may share it, and the last good revision needs it after the hub has moved
/// on. The host removes it when none does. The read is live, since a watch would keep all stored code in memory.
pub fn store_code(chunk: &Value) -> Verdict {
    let api = CODE_CHUNKS.api::<Value>(None).live();
    let stored = api.get_view::<Metadata>(&ResourceId::of(chunk).name).and_then(|found| match found {
        Some(_) => Ok(()),
        None => api.create(&manifest::cleaned(chunk)).send(),
    });
    stored.map_or_else(|error| Reason::ManifestApplyFailed.failing(error), |()| Reason::Applied.saying("It is stored"))
}

/// The live Module, as if we had applied all of its revision. A patch then removes whatever the manifest lacks.
pub fn as_wholly_ours(live: &Value) -> Result<Value> {
    let (mut applied, mut live) = (last_applied::read(live, &V1BETA1), live.clone());
    for field in REPLACED_FIELDS.into_iter().filter(|field| !live["spec"][field].is_null()) {
        applied["spec"][field] = live["spec"][field].clone();
    }
    last_applied::annotate(&mut live, V1BETA1.last_applied_annotation, &json!(applied).to_string())?;
    Ok(live)
}

fn condition<'a>(module: &'a Value, name: &str) -> &'a Value {
    items(&module["status"]["conditions"]).iter().find(|it| it["type"] == name).unwrap_or(&Value::Null)
}

pub fn availability(module: &Value) -> Availability {
    if module["status"]["observedGeneration"] != module["metadata"]["generation"] {
        return Availability::NotYet("no host on the member has seen it yet".into());
    }
    let [ready, attached, tried, proven] = ["Ready", "Attached", "Tried", "Proven"].map(|name| condition(module, name));
    let (reason, message) = (text(&ready["reason"]), text(&ready["message"]));
    // The host goes on asking the registry for a signature, but a rollout has no reason to wait for one.
    if ready["status"] == "False" && (FINAL_REASONS.contains(&reason) || message.contains("is not signed")) {
        Availability::Failed(message.into())
    } else if ready["status"] == "False" && message.contains("no CodeChunk") {
        Availability::NotYet("its code has not arrived yet".into())
    } else if ready["status"] != "True" && !(reason == "Suspended" && proven["status"] == "True") {
        Availability::NotYet(message.into())
    } else if let Some(obstacle) = [attached, tried].into_iter().find(|it| it["status"] == "False") {
        Availability::NotYet(text(&obstacle["message"]).into())
    } else if proven["status"] == "True" {
        Availability::Available
    } else {
        Availability::NotYet(format!("on probation; {}", text(&proven["message"])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each condition is `Type=Status/Reason`, and has its type as its message.
    fn judged(observed: i64, conditions: &[&str]) -> Availability {
        let condition = |given: &&str| {
            let words: Vec<_> = given.split(['=', '/']).collect();
            json!({"type": words[0], "status": words[1], "reason": words.get(2), "message": words[0]})
        };
        let status =
            json!({"observedGeneration": observed, "conditions": conditions.iter().map(condition).collect::<Value>()});
        availability(&json!({"metadata": {"generation": 2}, "status": status}))
    }

    #[test]
    fn a_module_is_available_once_its_present_spec_is_proven_and_fails_only_for_good() {
        let not_yet = |message: &str| Availability::NotYet(message.into());
        assert_eq!(judged(2, &["Ready=True", "Proven=True"]), Availability::Available);
        assert_eq!(judged(2, &["Ready=False/Suspended", "Proven=True"]), Availability::Available);
        assert_eq!(judged(2, &["Ready=False/RolledBack", "Proven=False"]), Availability::Failed("Ready".into()));
        assert_eq!(judged(2, &["Ready=False/SourceUnavailable", "Proven=True"]), not_yet("Ready"));
        assert_eq!(judged(2, &["Ready=True", "Attached=False", "Proven=True"]), not_yet("Attached"));
        assert_eq!(judged(2, &["Ready=True", "Proven=Unknown"]), not_yet("on probation; Proven"));
        for earlier in [&["Ready=True", "Proven=True"], &["Ready=False/RolledBack", "Proven=False"]] {
            assert_eq!(judged(1, earlier), not_yet("no host on the member has seen it yet"));
        }
    }
}
