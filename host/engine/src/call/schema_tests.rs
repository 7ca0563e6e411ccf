//! Checks that `wit/schemas.json` has the fields of the documents that guests hand to the host.

use serde_json::{Value, json};

use super::context::EndpointOptions;
use super::read::QueryOptions;
use super::write::OperationOptions;
use crate::api::{Attachment, Connection, HttpRule, Rule};
use crate::revision::{Controller, Description, Point};
use crate::telemetry::Metric;

/// The fields that serde names when it meets an unknown one.
fn accepted_fields<T: serde::de::DeserializeOwned>() -> Vec<String> {
    let error = serde_json::from_value::<T>(json!({"?": 0})).err().unwrap().to_string();
    let mut fields: Vec<_> = error.split('`').skip(3).step_by(2).map(str::to_owned).collect();
    fields.sort();
    fields
}

#[test]
fn the_published_schemas_have_the_fields_that_the_host_accepts() {
    let schemas: Value = serde_json::from_str(include_str!("../../../../wit/schemas.json")).unwrap();
    let fields = |schema: &Value| schema["properties"].as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    let published = |name: &str| fields(&schemas["$defs"][name]);
    assert_eq!(published("description"), accepted_fields::<Description>());
    assert_eq!(published("controller"), accepted_fields::<Controller>());
    assert_eq!(published("permission"), accepted_fields::<Rule>());
    assert_eq!(published("connection"), accepted_fields::<Connection>());
    assert_eq!(published("httpRule"), accepted_fields::<HttpRule>());
    assert_eq!(published("endpointOptions"), accepted_fields::<EndpointOptions>());
    assert_eq!(published("point"), accepted_fields::<Point>());
    assert_eq!(published("attachment"), accepted_fields::<Attachment>());
    assert_eq!(published("metric"), accepted_fields::<Metric>());
    assert_eq!(published("queryOptions"), accepted_fields::<QueryOptions>());
    assert_eq!(published("operationOptions"), accepted_fields::<OperationOptions>());
}
