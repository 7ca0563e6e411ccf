//! Getting the hub's change into an object that the member has changed too.

use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Context, Error, ObjectMeta, Result, Write, log};

use super::merge_keys::Field;
use super::{conflicts, containment, data, hub_fields, last_applied, own_fields, patch};
use crate::annotations::KEPT_FOR;
use crate::json::{annotation, items, members, remove};
use crate::{FleetApi, ResourceId, V1ALPHA1, V1BETA1};

pub const HEADLESSNESS_IS_FIXED: &str = "a Service cannot be made headless, or be given an address, once it exists";

#[derive(Clone, Debug, PartialEq)]
pub enum Patch {
    Strategic(Value),
    Merge(Value),
}

impl Patch {
    fn body(&mut self) -> &mut Value {
        let (Self::Strategic(body) | Self::Merge(body)) = self;
        body
    }

    /// Whether it changes nothing but the last-applied annotation, which is never worth a write.
    fn is_empty(&self, fleet: &FleetApi) -> bool {
        let mut patch = self.clone();
        let body = patch.body();
        remove(body, "/metadata/annotations", &[fleet.last_applied_annotation]);
        for (parent, name) in [("/metadata", "annotations"), ("", "metadata")] {
            if body.pointer(&format!("{parent}/{name}")).is_some_and(|map| map == &json!({})) {
                remove(body, parent, &[name]);
            }
        }
        members(body).next().is_none()
    }
}

/// How an object came to be as its manifest says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ApplyAction {
    Unchanged,
    Created,
    Patched,
    AppliedOnTheServer,
}

#[derive(Debug, PartialEq)]
pub struct Update {
    /// Each is tried if the one before was invalid.
    pub patches: Vec<Patch>,
    /// For an object too large to carry its last applied state, in the place of the first patch. An apply removes
    /// only what an earlier apply set, so a patch goes before it if the manifest has dropped something.
    pub server_side: Option<(Option<Patch>, Value)>,
    /// The object to create if the live one has to be replaced.
    replacement: Value,
    live: Value,
}

impl Update {
    /// `desired` has the owners that are to be recorded, and `owners` all that the object is to have.
    pub fn new(mut desired: Value, owners: Value, replacement: Value, live: Value, fleet: &FleetApi) -> Result<Self> {
        let id = ResourceId::of(&desired);
        let fits = last_applied::add(&mut desired, &live, fleet)?;
        desired["metadata"]["ownerReferences"] = owners;
        if own_fields::changes_headlessness(&desired, &live) {
            return Ok(Self { patches: Vec::new(), server_side: None, replacement, live });
        }
        let mut original = last_applied::read(&live, fleet);
        hub_fields::strip(&mut original, &id);
        own_fields::keep(&mut original, &live);
        own_fields::keep(&mut desired, &live);
        let strategies = Field::of_kind(&id.api_version(), &id.kind);
        let patch = |original: &Value, desired: &Value, current: &Value| {
            let body = json!(patch::three_way(original, desired, current, strategies.unwrap_or_default()));
            finish(body, desired, &live, strategies.is_some())
        };

        // The first patch sets our fields and keeps the member's, except those that conflict with ours.
        let mut owned = original.clone();
        if let Some(strategies) = strategies {
            conflicts::take_ownership(&mut owned, &desired, &live, strategies);
        }
        let mut patches = vec![patch(&owned, &desired, &live)];
        // The second patch has only the hub's change, in case the member changed one of our fields irreversibly.
        if original.is_object() {
            patches.extend(Some(patch(&original, &desired, &original)).filter(|change| !change.is_empty(fleet)));
        }
        // The last patch overwrites the member's edits to the spec.
        if desired["spec"].is_object() && owned.is_object() && !data::is_storage(&id) && !containment::is_container(&id)
        {
            let mut exact = desired.clone();
            own_fields::fill(&mut exact, &live, &["replicas", "ingressClassName"]);
            owned["spec"] = live["spec"].clone();
            patches.push(patch(&owned, &exact, &live));
        }
        patches.dedup();

        let server_side = (!fits).then(|| {
            let removals = Some(patches[0].clone()).filter(|first| *first != patch(&Value::Null, &desired, &live));
            let mut object = desired.clone();
            object["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            (removals, object)
        });
        Ok(Self { patches, server_side, replacement, live })
    }

    /// Whether the live object is as the manifest says, going by the values alone.
    pub fn is_empty(&self, fleet: &FleetApi) -> bool {
        self.patches.first().is_some_and(|first| first.is_empty(fleet))
    }

    /// Makes every patch fail if the object has changed since it was read.
    pub fn guard(&mut self) {
        let removals = self.server_side.iter_mut().filter_map(|(removals, _)| removals.as_mut());
        for patch in self.patches.iter_mut().chain(removals) {
            patch.body()["metadata"]["resourceVersion"] = self.live["metadata"]["resourceVersion"].clone();
        }
    }

    /// Returns the first write. Pass its response to [`Self::finish`].
    pub fn start(&self, api: &Api<Value>) -> Option<Write<Value>> {
        match &self.server_side {
            Some((Some(removals), _)) => Some(self.write(api, removals)),
            Some((None, object)) => Some(api.apply(object).strict()),
            None => self.patches.first().map(|patch| self.write(api, patch)),
        }
    }

    /// Tries the remaining patches. `is_recreated` says that the hub's object was recreated since it was last applied.
    pub fn finish(
        &self,
        api: &Api<Value>,
        answer: Option<Result<Value>>,
        is_recreated: bool,
    ) -> Result<(ApplyAction, Value)> {
        let refusal = match answer.map(|answer| self.finish_first(api, answer?)) {
            Some(Err(refusal)) if is_invalid(&refusal) => refusal,
            Some(result) => return result,
            None => Error::new(HEADLESSNESS_IS_FIXED),
        };
        for patch in self.patches.iter().skip(1) {
            match self.write(api, patch).stored() {
                Err(error) if is_invalid(&error) => {}
                answer => return Ok((ApplyAction::Patched, answer?)),
            }
        }
        recreate_or_fail(api, &self.live, &self.replacement, is_recreated, refusal)
    }

    fn finish_first(&self, api: &Api<Value>, stored: Value) -> Result<(ApplyAction, Value)> {
        match &self.server_side {
            None => Ok((ApplyAction::Patched, stored)),
            Some((None, _)) => Ok((ApplyAction::AppliedOnTheServer, stored)),
            Some((Some(_), object)) => {
                let mut object = object.clone();
                object["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
                Ok((ApplyAction::AppliedOnTheServer, api.apply(&object).strict().stored()?))
            }
        }
    }

    fn write(&self, api: &Api<Value>, patch: &Patch) -> Write<Value> {
        let name = crate::json::text(&self.live["metadata"]["name"]);
        match patch {
            Patch::Strategic(body) => api.strategic_patch(name, body).strict(),
            Patch::Merge(body) => api.merge_patch(name, body).strict(),
        }
    }
}

/// The last resort when no update is valid. `is_recreated` says that the hub's object was recreated since it was last
/// applied.
pub(super) fn recreate_or_fail(
    api: &Api<Value>,
    live: &Value,
    replacement: &Value,
    is_recreated: bool,
    refusal: Error,
) -> Result<(ApplyAction, Value)> {
    let id = ResourceId::of(live);
    // One that was adopted and never applied is still the member's own.
    let was_applied = [V1ALPHA1, V1BETA1].iter().any(|fleet| annotation(live, fleet.hash_annotation).is_some());
    if !is_recreated
        || !was_applied
        || data::is_storage(&id)
        || containment::is_container(&id)
        || data::owns_a_claim(&id, live)?
    {
        return Err(refusal);
    }
    Ok((ApplyAction::Created, recreate(api, live, replacement)?))
}

/// Deletes and recreates an object that was recreated on the hub and cannot be updated to match. The caller must have
/// checked that it holds no data.
pub fn recreate(api: &Api<Value>, live: &Value, replacement: &Value) -> Result<Value> {
    let context = "it was made anew on the hub, and cannot be made anew here";
    // The server validates and admits before it finds that the name is taken. So this shows that the new object will
    // be accepted, before the old one is gone.
    match create(replacement, |object| api.create(object).strict().dry_run().stored()) {
        Err(error) if !error.is_conflict() => return Err(error).context(context),
        _ => {}
    }
    let metadata: ObjectMeta = serde_json::from_value(live["metadata"].clone())?;
    api.delete(&metadata).send().context(context)?;
    log::info(format!("deleted {}, to make it anew as it was on the hub", ResourceId::of(live)));
    create(replacement, |object| api.create(object).strict().stored()).context(context)
}

/// Sends the object, and again without whatever of the hub's network the member refuses.
pub fn create(object: &Value, send: impl Fn(&Value) -> Result<Value>) -> Result<Value> {
    create_after(send(object), object, send)
}

/// As [`create`], when the first try has been sent.
pub fn create_after(
    mut answer: Result<Value>,
    object: &Value,
    send: impl Fn(&Value) -> Result<Value>,
) -> Result<Value> {
    let mut reduced = None;
    while let Err(refusal) = &answer {
        let object = reduced.get_or_insert_with(|| object.clone());
        if !own_fields::drop_refused(object, refusal) {
            break;
        }
        answer = send(object);
    }
    answer
}

/// Whether the kind's own validation rejected the write. A policy's denial is intentional, so it must not be worked
/// around.
pub fn is_invalid(error: &Error) -> bool {
    let message = error.to_string();
    let others = ["strict decoding error", "ValidatingAdmissionPolicy", "admission webhook"];
    error.code() == Some(422) && !others.iter().any(|other| message.contains(other))
}

/// Adds what every patch needs beside the manifest's fields.
fn finish(mut body: Value, desired: &Value, live: &Value, is_strategic: bool) -> Patch {
    remove(&mut body, "/metadata", &["ownerReferences", "$setElementOrder/ownerReferences"]);
    let owners = &desired["metadata"]["ownerReferences"];
    // Owners are written as a whole list, so another Work's change to it meanwhile must fail this write.
    if *owners != live["metadata"]["ownerReferences"] {
        body["metadata"]["ownerReferences"] =
            if is_strategic { patch::replacing(items(owners)) } else { owners.clone() };
        body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
    }
    if live["metadata"]["annotations"][KEPT_FOR].is_string() {
        body["metadata"]["annotations"][KEPT_FOR] = Value::Null;
    }
    if is_strategic { Patch::Strategic(body) } else { Patch::Merge(body) }
}
