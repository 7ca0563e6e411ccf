//! The objects that fail, drift or differ on a member.

use fleet_rules::ResourceId;
use fleet_v1beta1::troubles::{Difference, Troubles};
use serde::Serialize;

const HIDDEN: &str = "(hidden)";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TroubleKind {
    /// It was not applied.
    Refused,
    /// It was applied, and is not available.
    Unavailable,
    /// It was changed on the member after it was applied.
    Drifted,
    /// It was only compared, or could not be taken over.
    Differs,
}

impl TroubleKind {
    pub fn words(self) -> &'static str {
        match self {
            Self::Refused => "is not applied",
            Self::Unavailable => "is not available",
            Self::Drifted => "has drifted",
            Self::Differs => "differs",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Trouble {
    pub object: String,
    pub kind: TroubleKind,
    /// For an object that is refused, this quotes the member's API server.
    pub message: String,
    pub fields: Vec<FieldDiff>,
}

/// An empty value stands for an absent field.
#[derive(Clone, Debug, Serialize)]
pub struct FieldDiff {
    pub path: String,
    pub hub: String,
    pub member: String,
}

impl Trouble {
    /// The fields as a diff from the hub's values to the member's.
    pub fn diff(&self) -> String {
        let mut lines = Vec::new();
        for FieldDiff { path, hub, member } in &self.fields {
            lines.push(format!("@@ {}", if path.is_empty() { "the whole object" } else { path }));
            lines.extend(hub.lines().map(|line| format!("- {line}")));
            lines.extend(member.lines().map(|line| format!("+ {line}")));
        }
        lines.join("\n")
    }
}

/// No field of a Secret is shown. An agent hides only its data, and an annotation may hold a copy of that. The same goes
/// for a Module, whose config may hold a credential.
fn fields(object: &ResourceId, differences: &[Difference]) -> Vec<FieldDiff> {
    let is_secret = object.group_kind() == ("", "Secret") || fleet_rules::modules::is_module(object);
    let shown = |value: &str| if is_secret && !value.is_empty() { HIDDEN.into() } else { value.into() };
    let field = |it: &Difference| FieldDiff {
        path: it.path.clone(),
        hub: shown(&it.value_in_hub),
        member: shown(&it.value_in_member),
    };
    differences.iter().map(field).collect()
}

/// An object that is not applied because it has drifted is listed once, as drifted.
pub(super) fn of(troubles: &Troubles) -> Vec<Trouble> {
    let mut all: Vec<_> = troubles
        .failed_placements
        .iter()
        .map(|failed| Trouble {
            object: failed.object.id.to_string(),
            kind: match failed.condition.type_.as_str() {
                fleet_v1beta1::stage::AVAILABLE => TroubleKind::Unavailable,
                _ if failed.condition.reason.starts_with("FoundDrifts") => TroubleKind::Drifted,
                _ => TroubleKind::Refused,
            },
            message: match failed.condition.reason.as_str() {
                "FoundDrifts" => "it gets no updates until that is undone, or whenToApply is Always".into(),
                _ => failed.condition.message.clone(),
            },
            fields: Vec::new(),
        })
        .collect();
    let drifted =
        troubles.drifted_placements.iter().map(|it| (&it.object.id, TroubleKind::Drifted, &it.observed_drifts));
    let diffed = troubles.diffed_placements.iter().map(|it| (&it.object.id, TroubleKind::Differs, &it.observed_diffs));
    for (id, kind, differences) in drifted.chain(diffed) {
        let (object, fields) = (id.to_string(), fields(id, differences));
        match all.iter_mut().find(|known| known.object == object) {
            Some(known) => known.fields.extend(fields),
            None if differences.iter().all(|it| it.path == "/" && it.value_in_member.is_empty()) => {
                all.push(Trouble { object, kind, message: "it is missing on the member".into(), fields: Vec::new() });
            }
            None => all.push(Trouble { object, kind, message: String::new(), fields }),
        }
    }
    all
}
