//! The syntax of labels. Taints and tolerations have it too.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use wasmfleet_sdk::Selector;

pub fn is_valid(key: &str, value: &str) -> bool {
    Selector::new(&LabelSelector { match_labels: Some([(key.into(), value.into())].into()), match_expressions: None })
        .is_ok()
}

pub fn is_value(value: &str) -> bool {
    is_valid("key", value)
}
