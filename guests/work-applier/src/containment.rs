//! The objects that take others along when they are deleted.

use fleet_api::WorkId;

fn is_namespace(id: &WorkId) -> bool {
    (id.group.as_str(), id.kind.as_str()) == ("", "Namespace")
}

fn is_definition(id: &WorkId) -> bool {
    (id.group.as_str(), id.kind.as_str()) == ("apiextensions.k8s.io", "CustomResourceDefinition")
}

pub fn is_container(id: &WorkId) -> bool {
    is_namespace(id) || is_definition(id)
}

pub fn contains(container: &WorkId, id: &WorkId) -> bool {
    (is_namespace(container) && container.name == id.namespace)
        || (is_definition(container) && container.name.split_once('.') == Some((&id.resource, &id.group)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_contains_its_objects_and_a_crd_its_instances() {
        let id = |[group, kind, name]: [&str; 3]| WorkId {
            group: group.into(),
            kind: kind.into(),
            name: name.into(),
            ..Default::default()
        };
        let widget = WorkId { resource: "widgets".into(), namespace: "shop".into(), ..id(["a.io", "Widget", "w"]) };
        let containers = [
            ["", "Namespace", "shop"],
            ["apiextensions.k8s.io", "CustomResourceDefinition", "widgets.a.io"],
            ["", "Namespace", "other"],
            ["a.io", "Namespace", "shop"],
            ["apiextensions.k8s.io", "CustomResourceDefinition", "widgets.b.io"],
        ];
        assert_eq!(containers.map(|container| contains(&id(container), &widget)), [true, true, false, false, false]);
    }
}
