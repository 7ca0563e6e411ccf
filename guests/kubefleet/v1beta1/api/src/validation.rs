//! The faults of a policy that its schema cannot catch. Admission may be off, so the controllers look for them.

use std::cmp::Ordering;
use std::fmt;

use wasmfleet_sdk::{Error, Quantity, Result};

use crate::member::{RESOURCE_PREFIX, resource_property};
use crate::policy::{
    ASCENDING, DESCENDING, DO_NOT_SCHEDULE, LabelSelector, PlacementType, Policy, PropertyExpression, SCHEDULE_ANYWAY,
    Term, Toleration,
};

/// What a policy may not be, with what admission needs to tell it in KubeFleet's words.
#[derive(Debug)]
pub enum Fault<'a> {
    Misplaced(PlacementType, &'static str),
    NoCount,
    NoNames,
    /// Where the term is, its selector, and the cause.
    Labels(Place, &'a LabelSelector, Error),
    Term(Place, String),
    WhenUnsatisfiable(&'a str),
    TolerationValue(usize),
    TolerationKey(usize, &'a Toleration),
}

#[derive(Clone, Copy, Debug)]
pub enum Place {
    Required(usize),
    Preferred(usize),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Required(index) => write!(f, "clusterSelectorTerms[{index}]"),
            Self::Preferred(index) => write!(f, "preferred term {index}"),
        }
    }
}

impl fmt::Display for Fault<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Misplaced(own, field) => write!(f, "the placementType {own:?} takes no {field}"),
            Self::NoCount => write!(f, "PickN needs numberOfClusters"),
            Self::NoNames => write!(f, "PickFixed needs clusterNames"),
            Self::Labels(place, _, cause) => write!(f, "{place}: {cause}"),
            Self::Term(place, cause) => write!(f, "{place}: {cause}"),
            Self::WhenUnsatisfiable(when) => {
                write!(f, "whenUnsatisfiable is {when:?}, and not {DO_NOT_SCHEDULE} or {SCHEDULE_ANYWAY}")
            }
            Self::TolerationValue(index) => write!(f, "tolerations[{index}]: Exists takes no value"),
            Self::TolerationKey(index, _) => write!(f, "tolerations[{index}]: Equal needs a key"),
        }
    }
}

impl Policy {
    /// Fails with all its faults.
    pub fn validate(&self) -> Result<()> {
        let faults: Vec<_> = self.faults().iter().map(Fault::to_string).collect();
        if faults.is_empty() {
            return Ok(());
        }
        Err(Error::new(format!("the policy is invalid: {}", faults.join("; "))).terminal())
    }

    /// A field that the type would ignore is one, since ignoring it could pick members that the user meant to leave out.
    pub fn faults(&self) -> Vec<Fault<'_>> {
        let mut faults = self.misplaced_fields();
        let required = self.required().iter().enumerate().map(|(index, term)| (Place::Required(index), term));
        let preferred =
            self.preferred().iter().enumerate().map(|(index, it)| (Place::Preferred(index), &it.preference));
        for (place, term) in required.chain(preferred) {
            if let (Some(selector), Err(cause)) = (&term.label_selector, term.labels()) {
                faults.push(Fault::Labels(place, selector, cause));
            }
            faults.extend(property_faults(term, place).into_iter().map(|cause| Fault::Term(place, cause)));
        }
        for when in self.topology_spread_constraints.iter().map(|constraint| constraint.when_unsatisfiable.as_str()) {
            if !["", DO_NOT_SCHEDULE, SCHEDULE_ANYWAY].contains(&when) {
                faults.push(Fault::WhenUnsatisfiable(when));
            }
        }
        for (index, toleration) in self.tolerations.iter().enumerate() {
            match toleration.operator.as_str() {
                "Exists" if !toleration.value.is_empty() => faults.push(Fault::TolerationValue(index)),
                "Equal" | "" if toleration.key.is_empty() => faults.push(Fault::TolerationKey(index, toleration)),
                _ => {}
            }
        }
        faults
    }

    fn misplaced_fields(&self) -> Vec<Fault<'_>> {
        use PlacementType::{PickAll, PickFixed, PickN};
        let own = self.placement_type;
        let fields: [(_, _, &[_]); 6] = [
            ("clusterNames", !self.cluster_names.is_empty(), &[PickFixed]),
            ("numberOfClusters", self.number_of_clusters.is_some(), &[PickN]),
            ("required affinity", !self.required().is_empty(), &[PickAll, PickN]),
            ("preferred affinity", !self.preferred().is_empty(), &[PickN]),
            ("topologySpreadConstraints", !self.topology_spread_constraints.is_empty(), &[PickN]),
            ("tolerations", !self.tolerations.is_empty(), &[PickAll, PickN]),
        ];
        let misplaced = fields.iter().filter(|(_, is_set, takers)| *is_set && !takers.contains(&own));
        let mut faults: Vec<_> = misplaced.map(|(field, ..)| Fault::Misplaced(own, field)).collect();
        match own {
            PickN if self.number_of_clusters.is_none() => faults.push(Fault::NoCount),
            PickFixed if self.cluster_names.is_empty() => faults.push(Fault::NoNames),
            _ => {}
        }
        faults
    }
}

fn property_faults(term: &Term, place: Place) -> Vec<String> {
    let mut faults = Vec::new();
    match place {
        Place::Required(_) if term.property_sorter.is_some() => {
            faults.push("a required term takes no propertySorter".into())
        }
        Place::Preferred(_) if !term.property_expressions().is_empty() => {
            faults.push("a preferred term takes no propertySelector".into())
        }
        _ => {}
    }
    for expression in term.property_expressions() {
        faults.extend(name_fault(&expression.name));
        faults.extend(expression.holds_for(Quantity::default()).err().map(|error| error.to_string()));
    }
    if let Some(sorter) = &term.property_sorter {
        faults.extend(name_fault(&sorter.name));
        if ![ASCENDING, DESCENDING].contains(&sorter.sort_order.as_str()) {
            faults.push(format!("sortOrder is {:?}, and not {ASCENDING} or {DESCENDING}", sorter.sort_order));
        }
    }
    faults
}

fn name_fault(name: &str) -> Option<String> {
    let is_segment = |segment: &str| {
        (1..=253).contains(&segment.len()) && segment.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    if name.len() > 400 || !name.split('/').all(is_segment) {
        return Some(format!("{name:?} is not a property's name"));
    }
    let is_unknown = resource_property(name.strip_prefix(RESOURCE_PREFIX)?).is_none();
    is_unknown
        .then(|| format!("the property {name} must start with total-, allocatable- or available- after its prefix"))
}

impl PropertyExpression {
    /// Fails if the expression itself is invalid.
    pub fn holds_for(&self, property: Quantity) -> Result<bool> {
        let Self { name, operator, values } = self;
        let [value] = values.as_slice() else { return Err(Error::new(format!("{name} needs exactly one value"))) };
        let value: Quantity = value.parse().map_err(|error| Error::new(format!("{name}: {error}")))?;
        let holds = match operator.as_str() {
            "Gt" => Ordering::is_gt,
            "Ge" => Ordering::is_ge,
            "Eq" => Ordering::is_eq,
            "Ne" => Ordering::is_ne,
            "Lt" => Ordering::is_lt,
            "Le" => Ordering::is_le,
            _ => return Err(Error::new(format!("{name}: the operator {operator:?} is not Gt, Ge, Eq, Ne, Lt or Le"))),
        };
        Ok(property.partial_cmp(&value).is_some_and(holds))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn required(term: Value) -> Value {
        json!({"affinity": {"clusterAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"clusterSelectorTerms": [term]}}}})
    }

    fn property(name: &str, operator: &str, values: Value) -> Value {
        required(
            json!({"propertySelector": {"matchExpressions": [{"name": name, "operator": operator, "values": values}]}}),
        )
    }

    #[test]
    fn each_fault_is_named() {
        let validate = |policy: Value| serde_json::from_value::<Policy>(policy).unwrap().validate();
        validate(property("resources.kubernetes-fleet.io/total-cpu", "Ge", json!(["500m"]))).unwrap();
        for (policy, cause) in [
            (json!({"clusterNames": ["a"]}), "PickAll takes no clusterNames"),
            (json!({"placementType": "PickN"}), "needs numberOfClusters"),
            (json!({"placementType": "PickFixed"}), "needs clusterNames"),
            (json!({"tolerations": [{"value": "v"}]}), "Equal needs a key"),
            (
                required(json!({"labelSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}})),
                "In needs values",
            ),
            (required(json!({"propertySorter": {"name": "a", "sortOrder": "Up"}})), "sortOrder is \"Up\""),
            (property("a", ">", json!(["1"])), "the operator \">\""),
            (property("a", "Gt", json!(["many"])), "\"many\" is not a quantity"),
            (property("a", "Gt", json!([])), "exactly one value"),
            (property("a b", "Gt", json!(["1"])), "not a property's name"),
            (property("resources.kubernetes-fleet.io/free-cpu", "Gt", json!(["1"])), "must start with total-"),
        ] {
            let error = validate(policy).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
