//! Whether PickAll or PickN may pick a member.

use wasmfleet_sdk::{MetaExt, Result, Selector};

use crate::eligibility::Member;
use crate::member::{Property, Taint};
use crate::policy::{Policy, PropertyExpression, Toleration};

pub struct Filters<'a> {
    policy: &'a Policy,
    /// The label selector of each required term.
    selectors: Vec<Selector>,
}

impl<'a> Filters<'a> {
    pub fn new(policy: &'a Policy) -> Result<Self> {
        Ok(Self { policy, selectors: policy.required().iter().map(|term| term.labels()).collect::<Result<_>>()? })
    }

    /// Why the member is passed over, if it is. One that `has_objects` from an earlier policy is judged by the user's
    /// own rules alone, and not by its health or by what it has failed to report.
    pub fn refusal(&self, member: &Member, has_objects: bool) -> Option<String> {
        let name = member.name();
        let mut terms = self.policy.required().iter().zip(&self.selectors);
        let matches_a_term = terms.any(|(term, labels)| {
            labels.matches(member.cluster.metadata.labels())
                && term.property_expressions().iter().all(|expression| holds(expression, member, has_objects))
        });
        if !self.selectors.is_empty() && !matches_a_term {
            return Some(format!("{name} matches no required term"));
        }
        if let Some(cause) = member.ineligibility.filter(|_| !has_objects) {
            return Some(format!("{name} {cause}"));
        }
        if member.lacks_namespace && !has_objects {
            return Some(format!("{name} does not have the placement's namespace"));
        }
        let is_tolerated =
            |taint: &Taint| self.policy.tolerations.iter().any(|toleration| tolerates(toleration, taint));
        let taint = member.cluster.spec.taints.iter().find(|taint| !is_tolerated(taint))?;
        Some(format!("{name} has the taint {}, which is not tolerated", taint.key))
    }
}

fn holds(expression: &PropertyExpression, member: &Member, has_objects: bool) -> bool {
    match member.cluster.status.property(&expression.name) {
        Property::Missing => false,
        Property::Unreadable => has_objects,
        Property::Value(value) => expression.holds_for(value).unwrap_or(false),
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let fits = match toleration.operator.as_str() {
        "Exists" => toleration.key.is_empty() || toleration.key == taint.key,
        _ => toleration.key == taint.key && toleration.value == taint.value,
    };
    fits && (toleration.effect.is_empty() || toleration.effect == taint.effect)
}
