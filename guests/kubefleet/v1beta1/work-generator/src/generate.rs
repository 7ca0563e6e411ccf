//! The controller of bindings.

use fleet_rules::annotations::{self, DELETE_DATA, ORIGINS};
use fleet_rules::go_json::fingerprint;
use fleet_rules::hub::departures::confirm_placement;
use fleet_rules::hub::policies::{self, Policies};
use fleet_rules::hub::settings;
use fleet_rules::{ResourceId, messages};
use fleet_v1beta1::binding::{Binding, State};
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::{ENVELOPES, MEMBERS, PLACEMENTS};
use fleet_v1beta1::placement::{INTENT, Intent, Placement, Spec};
use fleet_v1beta1::snapshot::{self, ResourceSnapshot};
use fleet_v1beta1::stage::{self, ROLLOUT_STARTED, WORK_SYNCHRONIZED};
use fleet_v1beta1::work::Work;
use serde_json::{Value, json};
use wasmfleet_sdk::conditions::Stamp;
use wasmfleet_sdk::{Error, HostError, MetaExt, Metadata, Next, ObjectMeta, Request, Result};

use crate::layout::{self, DUPLICATE_WORDS};
use crate::overriding::{self, Overridden};
use crate::render::Contents;
use crate::status::{self, Delivery};
use crate::sync::{self, Rendered, Settings};
use crate::works::Works;
use crate::{Config, deletion};

struct Generator<'a> {
    config: &'a Config,
    works: Works<'a>,
    placement: Placement,
    member: ObjectMeta,
    /// See [`Generator::state`].
    known_complete: Option<Value>,
}

enum Unrendered {
    Missing(String),
    Failed(String),
}

pub fn reconcile(config: &Config, request: Request<Binding>) -> Result<Next> {
    let Some(mut binding) = request.object else { return Ok(Next::wait()) };
    if binding.metadata.is_deleting() {
        return deletion::clean_up(&binding).map(|()| Next::wait());
    }
    if binding.spec.state == State::Scheduled
        || !binding.was_ever_bound()
        || Works(&binding).placement_name().is_empty()
    {
        return Ok(Next::wait());
    }
    let member = MEMBERS.api::<Value>(None).get_view::<Metadata>(&binding.spec.target_cluster)?;
    let placement = PLACEMENTS.api::<Value>(&binding.metadata).get_view(Works(&binding).placement_name())?;
    let (Some(Metadata { metadata: member }), Some(Spec(placement))) = (member, placement) else {
        return Ok(Next::wait());
    };
    if member.is_deleting() {
        return Ok(Next::wait());
    }
    binding.api().add_finalizer(&mut binding.metadata, keys::WORK_FINALIZER)?;
    if binding.spec.state == State::Bound && binding.current(ROLLOUT_STARTED).is_none() {
        return Ok(Next::wait());
    }

    let mut generator = Generator { config, works: Works(&binding), placement, member, known_complete: request.memo };
    let existing = generator.works.list()?;
    let (delivery, retry) = match generator.deliver(&existing) {
        Ok(delivery) => (delivery, None),
        Err(error) if error.is_terminal() || policies::is_denial(&error) => {
            (Delivery::Refused(error.to_string()), None)
        }
        Err(error) if is_refusal(&error) => (Delivery::Refused(error.to_string()), Some(error)),
        // A binding that failed for a passing reason would be updated past maxUnavailable, so no condition changes.
        Err(error) => {
            if !error.is_conflict() {
                generator.placement.api().warning(&generator.placement.metadata, "SyncWorkDelayed", &error.to_string());
            }
            return Err(error);
        }
    };
    report(&binding, &delivery, &existing)?;
    match (retry, generator.known_complete) {
        (Some(error), _) => Err(error),
        (None, Some(memo)) => Ok(Next::wait().with_memo(memo)),
        (None, None) => Ok(Next::wait()),
    }
}

/// Whether the same write would be refused again.
fn is_refusal(error: &Error) -> bool {
    matches!(error.code(), Some(400 | 403 | 413 | 422))
        || error.is_from_policy()
        || matches!(error.from_host(), Some(HostError::Invalid(_)))
}

fn report(binding: &Binding, delivery: &Delivery, works: &[Work]) -> Result<()> {
    let status = status::next(binding, delivery, works, &Stamp::of(&binding.metadata));
    if stage::say_the_same(&status, &binding.status) {
        return Ok(());
    }
    let updated = Binding { status, ..binding.clone() };
    binding.api().replace_status(&updated).quiet().send()?;
    let duplicate =
        |it: &Binding| Some(it.current(WORK_SYNCHRONIZED)?.message.clone()).filter(|it| it.contains(DUPLICATE_WORDS));
    if let (None, Some(message)) = (duplicate(binding), duplicate(&updated)) {
        binding.api().warning(&binding.metadata, "DuplicateEnvelopeWorks", &message);
    }
    Ok(())
}

impl Generator<'_> {
    fn deliver(&mut self, existing: &[Work]) -> Result<Delivery> {
        let known_complete = self.known_complete.take();
        let report_back = self.placement.spec.strategy.report_back_strategy.clone();
        let settings = Settings {
            report_back: report_back.filter(|it| it.mirrors() && self.config.enable_status_back_reporting),
            deletes_data: self.placement.metadata.annotation(DELETE_DATA) == Some("true"),
        };
        if sync::spread(self.works, existing, &settings)? {
            return Ok(Delivery::Written);
        }
        let (policies, state) = (self.policies(), Some(self.state(existing)));
        if known_complete == state && policies.as_ref().is_ok_and(|policies| !policies.shape_manifests) {
            self.known_complete = state;
            return Ok(Delivery::Complete(None));
        }

        let mut are_up_to_date = !existing.is_empty();
        for work in existing {
            are_up_to_date &= self.works.is_up_to_date(&work.metadata)?;
        }
        let stay = |cause: &str| Ok(Delivery::Complete(Some(format!("its Works stay as they are, since {cause}"))));
        let (parts, overridden) = match self.overridden_parts()? {
            Ok(found) => found,
            // A snapshot may go while a member waits for the next.
            Err(Unrendered::Missing(_)) if are_up_to_date => return Ok(Delivery::Complete(None)),
            Err(Unrendered::Failed(cause)) if are_up_to_date => return stay(&cause.replacen("The", "the", 1)),
            Err(Unrendered::Missing(cause) | Unrendered::Failed(cause)) => return Ok(Delivery::NotRendered(cause)),
        };
        let is_relabelled = are_up_to_date && existing.iter().any(|work| overridden.differs_from(&work.metadata));
        if is_relabelled && self.placement.spec.strategy.is_external() {
            return stay(
                "only a run may change them. The member's labels now give other overrides, for its next snapshot",
            );
        }
        // The rollout is about to give the binding other overrides.
        if is_relabelled && overridden.has_idle_snapshot {
            return Ok(Delivery::Complete(None));
        }
        let rendered = match policies.and_then(|policies| self.render(parts, overridden, &policies, existing)) {
            // What the member has is still right, so it goes on reporting.
            Err(error)
                if are_up_to_date
                    && !error.to_string().contains(DUPLICATE_WORDS)
                    && (error.is_terminal() || error.is_from_policy()) =>
            {
                return stay(&error.to_string());
            }
            rendered => rendered?,
        };
        // Another override may withhold these under the new labels, and not be on the binding yet.
        if is_relabelled && let gains @ [_, ..] = &rendered.gains()[..] {
            let gains = messages::some(gains);
            return stay(&format!("the member's new labels would deliver {gains}. That waits for its next snapshot"));
        }
        if rendered.write(self.works, &settings)? {
            return Ok(Delivery::Written);
        }
        self.known_complete = state.filter(|_| !rendered.is_shaped);
        Ok(Delivery::Complete(None))
    }

    /// The outer error is one that may pass.
    fn overridden_parts(&self) -> Result<Result<(Vec<ResourceSnapshot>, Overridden), Unrendered>> {
        let Binding { metadata, spec, .. } = self.works.0;
        let name = &spec.resource_snapshot_name;
        let Some(mut parts) = snapshot::read_parts(metadata, name)? else {
            return Ok(Err(Unrendered::Missing(format!(
                "The resource snapshot {name} is missing, or a part of it is"
            ))));
        };
        let mut snapshots = Vec::new();
        for (snapshot, (_, name)) in overriding::read(&spec.overrides)?.into_iter().zip(spec.overrides.iter()) {
            match snapshot {
                Some(snapshot) => snapshots.push(snapshot),
                None => return Ok(Err(Unrendered::Missing(format!("The override snapshot {name} is missing")))),
            }
        }
        let overridden = overriding::apply(&snapshots, &self.member, &mut parts);
        Ok(overridden.map(|overridden| (parts, overridden)).map_err(Unrendered::Failed))
    }

    /// Stands for all that decides whether the Works are complete, so that a member's report needs no snapshot.
    fn state(&self, existing: &[Work]) -> Value {
        let versions =
            existing.iter().map(|Work { metadata: it, .. }| (&it.uid, it.generation, &it.labels, &it.annotations));
        let binding = &self.works.0.metadata;
        json!(fingerprint(&json!([binding.uid, binding.generation, self.member.labels, versions.collect::<Vec<_>>()])))
    }

    fn policies(&self) -> Result<Policies> {
        let required = settings::names(self.config.required_policies.clone());
        let of = |it: &Placement| it.policies(&it.picked_members(), &required);
        let policies = of(&self.placement)?;
        if !policies.shape_manifests {
            return Ok(policies);
        }
        let with_members = self.placement.api().wake_on(&INTENT).get_view(self.placement.metadata.name())?;
        with_members.map_or(Ok(policies), |Intent(placement)| of(&placement))
    }

    fn render(
        &self,
        parts: Vec<ResourceSnapshot>,
        mut overridden: Overridden,
        policies: &Policies,
        listed: &[Work],
    ) -> Result<Rendered> {
        let index = parts[0].metadata.label(keys::RESOURCE_INDEX).unwrap_or_default().into();
        let origins =
            parts.iter().flat_map(|part| annotations::read_origins(part.metadata.annotation(ORIGINS))).collect();
        let mut existing = self.works.api().cached().list(&self.works.selector())?;
        existing.retain(|work| {
            !work.metadata.is_deleting() && listed.iter().any(|it| it.metadata.uid == work.metadata.uid)
        });
        let mut contents = Contents::of(parts)?;
        contents.check_metadata(&overridden.patched)?;
        let mut withheld = std::mem::take(&mut overridden.withheld);
        if policies.shape_manifests {
            withheld.extend(contents.reshape(|manifests| policies.shape(manifests, &self.member))?);
        }
        if !withheld.is_empty() {
            let held: Vec<_> =
                existing.iter().flat_map(|work| &work.spec.workload.manifests).map(ResourceId::of).collect();
            let is_wrapping = |id: &ResourceId| {
                existing.iter().any(|work| work.metadata.label(keys::ENVELOPE_NAME) == Some(&id.name))
            };
            withheld.retain(|id| {
                held.iter().any(|held| held.identity() == id.identity()) || (ENVELOPES.includes(id) && is_wrapping(id))
            });
            self.confirm_withholding(&withheld)?;
        }
        let wanted = layout::lay_out(contents, &existing, &self.works.names())?;
        Ok(Rendered { wanted, existing, index, origins, overridden, is_shaped: policies.shape_manifests })
    }

    /// The member will delete these, so what the overrides and policies went by must not be outdated.
    fn confirm_withholding(&self, objects: &[ResourceId]) -> Result<()> {
        if objects.is_empty() {
            return Ok(());
        }
        confirm_placement(self.placement.kind(), &self.placement.metadata)?;
        let live = MEMBERS.api::<Value>(None).live().get_view::<Metadata>(self.member.name())?;
        if live.is_none_or(|live| live.metadata.labels != self.member.labels) {
            return Err(Error::new("the member's labels have changed, though the cache does not show it"));
        }
        let message =
            format!("An override or a policy withholds these from {}: {}", self.member.name(), messages::some(objects));
        self.placement.api().normal(&self.placement.metadata, "Removed", &message);
        Ok(())
    }
}
