use http::Method;
use parsers::quantities::NANOS_IN_ONE;
use parsers::{durations, go_json, quantities};
use serde_json::{Value, json};
use wasmfleet_engine::api::parse_duration;
use wasmfleet_sdk::Quantity;

use super::{Answer, JSON, WIDGET, compare, key, patched, send, server, verdict};
use crate::support::items;
use crate::support::kube::AUTOSCALER;

/// The number with its sign, and the suffix.
fn halves(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit() && !"+-.".contains(c)).unwrap_or(text.len()))
}

/// The server hands a short quantity back as it came. One with this many digits it has to print for itself.
fn padded(text: &str) -> String {
    let (number, suffix) = halves(text);
    format!("{number}{}{}{suffix}", if number.contains('.') { "" } else { "." }, "0".repeat(20))
}

#[tokio::test]
async fn a_quantity_is_read_and_printed_as_the_server_does() {
    let kube = server().await;
    // An autoscaler's status takes any quantity, and does not round it.
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "none"});
    kube.create(AUTOSCALER, &key("scaler"), json!({"spec": {"scaleTargetRef": target, "maxReplicas": 1}})).await;
    let ask = async |_, text: &str| {
        let metric =
            |text| json!({"type": "External", "external": {"metric": {"name": "m"}, "current": {"value": text}}});
        let texts = [text.into()].into_iter().chain(text.parse::<Quantity>().ok().map(|_| padded(text)));
        let patch = json!({"status": {"currentMetrics": texts.map(metric).collect::<Value>()}});
        let status = patched(&kube, AUTOSCALER, "scaler/status", "merge", &patch).await?["status"].take();
        let printed = |metric: &Value| metric["external"]["current"]["value"].as_str().unwrap().to_owned();
        Ok(items(&status["currentMetrics"]).iter().map(printed).collect())
    };
    let check = |text: &str, theirs: Answer<Vec<String>>| {
        let Ok(ours) = text.parse::<Quantity>() else {
            let (number, suffix) = halves(text);
            let unit = quantities::model(&format!("1{suffix}")).map_or(f64::INFINITY, |nanos| nanos as f64 / 1e9);
            let is_huge = number.parse::<f64>().is_ok_and(|number| number.abs() * unit > 1.7e29);
            let is_deliberate = text != text.trim() || !number.contains(|c: char| c.is_ascii_digit()) || is_huge;
            assert!(theirs.is_err() || is_deliberate, "the server reads {theirs:?}");
            return false;
        };
        let (theirs, printed) = (theirs.unwrap(), ours.to_string());
        let nanos = quantities::model(&printed).unwrap();
        // The server has no suffix for 1e21, and prints 1000E as 1.
        if nanos == 0 || nanos % (10i128.pow(21) * NANOS_IN_ONE) != 0 || printed.contains('e') {
            assert_eq!((theirs[0].parse().ok(), &theirs[1]), (Some(ours), &printed));
        }
        true
    };
    compare(600, quantities::text, ask, check).await;
}

#[tokio::test]
async fn a_duration_is_as_long_as_on_the_server() {
    let kube = server().await;
    let ask = async |_, text: &str| {
        // Go works out each fraction in floats, which may cost it a nanosecond.
        let nanos = parse_duration(text).ok().and_then(|ours| i64::try_from(ours.as_nanos()).ok());
        let (least, most) = nanos.map_or((0, i64::MAX), |nanos| (nanos - 3, nanos.saturating_add(3)));
        let bounded = json!({"text": text, "least": format!("{least}ns"), "most": format!("{most}ns")});
        verdict(kube.admit(WIDGET, &key("duration"), json!({"duration": bounded})).await)
    };
    let check = |text: &str, theirs: Answer| {
        let is_go_unit = |unit| ["", "ns", "us", "µs", "μs", "ms", "s", "m", "h"].contains(&unit);
        let is_beyond_go = !text.split(|c: char| c.is_ascii_digit() || "+.".contains(c)).all(is_go_unit);
        match (parse_duration(text), &theirs) {
            (Ok(_), Ok(_)) => return true,
            (Err(_), _) if text.starts_with('-') => {}
            (ours, Err(cause)) if cause.contains("type conversion error") => {
                assert!(ours.ok().is_none_or(|ours| is_beyond_go || ours.as_nanos() > i64::MAX as u128), "{cause}")
            }
            (ours, _) => panic!("ours is {ours:?}, and the server says {theirs:?}"),
        }
        false
    };
    compare(600, durations::text, ask, check).await;
}

#[tokio::test]
async fn json_is_encoded_byte_for_byte_as_the_server_does() {
    let kube = server().await;
    let ask = async |_, text: &str| {
        let body = WIDGET.object(&key("json"), json!({"spec": {"v": "INPUT"}})).to_string().replace(r#""INPUT""#, text);
        send(&kube, Method::POST, WIDGET, "?dryRun=All", JSON, body).await.unwrap()
    };
    let check = |text: &str, theirs: String| {
        let encode = |text| fleet_rules::go_json::encode(&serde_json::from_str(text).unwrap());
        let (_, value) = theirs.trim_end().strip_suffix("}}").unwrap().split_once(r#""spec":{"v":"#).unwrap();
        assert_eq!(encode(text), value);
        assert_eq!(encode(&theirs), theirs.trim_end(), "the whole object");
        true
    };
    compare(500, go_json::text, ask, check).await;
}
