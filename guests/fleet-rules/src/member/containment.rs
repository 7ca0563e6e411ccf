//! The objects that take others along when they are deleted.

use crate::ResourceId;

pub fn is_namespace(id: &ResourceId) -> bool {
    id.group_kind() == ("", "Namespace")
}

pub fn is_definition(id: &ResourceId) -> bool {
    id.group_kind() == ("apiextensions.k8s.io", "CustomResourceDefinition")
}

pub fn is_container(id: &ResourceId) -> bool {
    is_namespace(id) || is_definition(id)
}

/// `plural` is the resource of `id`'s kind.
pub fn contains(container: &ResourceId, id: &ResourceId, plural: &str) -> bool {
    (is_namespace(container) && container.name == id.namespace)
        || (is_definition(container) && container.name.split_once('.') == Some((plural, &id.group)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_contains_its_objects_and_a_crd_its_instances() {
        let id = |[group, kind, name]: [&str; 3]| ResourceId {
            group: group.into(),
            kind: kind.into(),
            name: name.into(),
            ..Default::default()
        };
        let widget = ResourceId { namespace: "shop".into(), ..id(["a.io", "Widget", "w"]) };
        let containers = [
            ["", "Namespace", "shop"],
            ["apiextensions.k8s.io", "CustomResourceDefinition", "widgets.a.io"],
            ["", "Namespace", "other"],
            ["a.io", "Namespace", "shop"],
            ["apiextensions.k8s.io", "CustomResourceDefinition", "widgets.b.io"],
        ];
        let found = containers.map(|container| contains(&id(container), &widget, "widgets"));
        assert_eq!(found, [true, true, false, false, false]);
    }
}
