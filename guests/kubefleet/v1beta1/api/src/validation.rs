//! The faults of a policy that its schema cannot catch. Admission may be off, so the controllers look for them.

use std::cmp::Ordering;

use wasmfleet_sdk::{Error, Quantity, Result};

use crate::member::{RESOURCE_PREFIX, resource_property};
use crate::policy::{
    ASCENDING, DESCENDING, DO_NOT_SCHEDULE, PlacementType, Policy, PropertyExpression, SCHEDULE_ANYWAY, Term,
};

impl Policy {
    /// Fails with all its faults. A field that the type would ignore is one, since ignoring it could pick members that
    /// the user meant to leave out.
    pub fn validate(&self) -> Result<()> {
        let mut faults = self.misplaced_fields();
        for (index, term) in self.required().iter().enumerate() {
            let mut found = term_faults(term);
            found.extend(term.property_sorter.as_ref().map(|_| "a required term takes no propertySorter".into()));
            faults.extend(found.iter().map(|fault| format!("clusterSelectorTerms[{index}]: {fault}")));
        }
        for (index, preferred) in self.preferred().iter().enumerate() {
            let mut found = term_faults(&preferred.preference);
            if !preferred.preference.property_expressions().is_empty() {
                found.push("a preferred term takes no propertySelector".into());
            }
            faults.extend(found.iter().map(|fault| format!("preferred term {index}: {fault}")));
        }
        for when in self.topology_spread_constraints.iter().map(|constraint| constraint.when_unsatisfiable.as_str()) {
            if !["", DO_NOT_SCHEDULE, SCHEDULE_ANYWAY].contains(&when) {
                faults.push(format!("whenUnsatisfiable is {when:?}, and not {DO_NOT_SCHEDULE} or {SCHEDULE_ANYWAY}"));
            }
        }
        for (index, toleration) in self.tolerations.iter().enumerate() {
            match toleration.operator.as_str() {
                "Exists" if !toleration.value.is_empty() => {
                    faults.push(format!("tolerations[{index}]: Exists takes no value"))
                }
                "Equal" | "" if toleration.key.is_empty() => {
                    faults.push(format!("tolerations[{index}]: Equal needs a key"))
                }
                _ => {}
            }
        }
        if faults.is_empty() {
            return Ok(());
        }
        Err(Error::new(format!("the policy is invalid: {}", faults.join("; "))).terminal())
    }

    fn misplaced_fields(&self) -> Vec<String> {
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
        let mut faults: Vec<_> =
            misplaced.map(|(field, ..)| format!("the placementType {own:?} takes no {field}")).collect();
        match own {
            PickN if self.number_of_clusters.is_none() => faults.push("PickN needs numberOfClusters".into()),
            PickFixed if self.cluster_names.is_empty() => faults.push("PickFixed needs clusterNames".into()),
            _ => {}
        }
        faults
    }
}

fn term_faults(term: &Term) -> Vec<String> {
    let mut faults: Vec<_> = term.labels().err().map(|error| error.to_string()).into_iter().collect();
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
