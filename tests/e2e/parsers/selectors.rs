use fastrand::Rng;
use http::Method;
use parsers::inputs::{one_in, pick, up_to};
use parsers::selectors::{self, LABELLED, by_host, by_sdk};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use wasmfleet_clusters::{Scope, Selector};

use super::{Answer, JSON, compare, key, send, server, verdict};
use crate::support::items;
use crate::support::kube::{Kind, Kube, ROLE};

/// No controller adds any of these to a namespace.
const LIMIT_RANGE: Kind = Kind("v1", "LimitRange", "limitranges");
const NETWORK_POLICY: Kind = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies");

async fn with_labelled_objects() -> Kube {
    static READY: OnceCell<()> = OnceCell::const_new();
    let kube = server().await;
    let create = async || {
        for (index, (labels, _)) in LABELLED.iter().enumerate() {
            kube.create(LIMIT_RANGE, &key(&format!("{index:02}")), json!({"metadata": {"labels": labels}})).await;
        }
    };
    READY.get_or_init(create).await;
    kube
}

async fn names(kube: &Kube, kind: Kind, parameter: &str, selector: &str) -> Answer<Vec<String>> {
    let escaped: String = selector.bytes().map(|byte| format!("%{byte:02x}")).collect();
    let list = send(kube, Method::GET, kind, &format!("?{parameter}={escaped}"), JSON, String::new()).await?;
    let list: Value = serde_json::from_str(&list).unwrap();
    Ok(items(&list["items"]).iter().map(|item| item["metadata"]["name"].as_str().unwrap().into()).collect())
}

async fn selected(kube: &Kube, selector: &str) -> Answer<Vec<usize>> {
    let names = names(kube, LIMIT_RANGE, "labelSelector", selector).await?;
    Ok(names.iter().map(|name| name.trim_start_matches("parser-").parse().unwrap()).collect())
}

#[tokio::test]
async fn a_selector_selects_from_the_cache_what_it_would_on_the_server() {
    let kube = with_labelled_objects().await;
    let check = |text: &str, theirs: Answer<_>| {
        assert_eq!(text.parse::<Selector>().ok().as_ref().map(by_host), theirs.clone().ok(), "{theirs:?}");
        theirs.is_ok()
    };
    compare(1000, selectors::text, async |_, text| selected(&kube, text).await, check).await;
}

#[tokio::test]
async fn a_label_selector_is_valid_where_the_server_says_so_and_prints_as_the_server_reads_it() {
    let kube = with_labelled_objects().await;
    let sdk = |text: &str| wasmfleet_sdk::Selector::new(&serde_json::from_str(text).unwrap()).ok();
    let ask = async |_, text: &str| {
        let policy = json!({"spec": {"podSelector": serde_json::from_str::<Value>(text).unwrap()}});
        verdict(kube.admit(NETWORK_POLICY, &key("policy"), policy).await)?;
        selected(&kube, &sdk(text).map(|selector| selector.to_string()).unwrap_or_default()).await
    };
    let check = |text: &str, theirs: Answer<_>| {
        let host = wasmfleet_engine::api::parse_selector(&serde_json::from_str(text).unwrap()).ok();
        assert_eq!(sdk(text).as_ref().map(by_sdk), theirs.clone().ok(), "the SDK: {theirs:?}");
        assert_eq!(host.as_ref().map(by_host), theirs.clone().ok(), "the host: {theirs:?}");
        theirs.is_ok()
    };
    compare(400, selectors::structure, ask, check).await;
}

#[tokio::test]
async fn the_field_selector_of_a_name_selects_that_name_alone() {
    let kube = server().await;
    // A Role's name may have nearly any character.
    let name = |rng: &mut Rng| {
        let part = |rng: &mut Rng| match one_in(rng, 8) {
            true => ",metadata.name!=a",
            false => pick(rng, &["a", ",", "=", "!", "\\", " ", "é", "\""]),
        };
        format!("parser-{}", up_to::<_, String>(rng, 4, part))
    };
    let ask = async |_, name: &str| {
        let created = kube.try_create(ROLE, &key(&name["parser-".len()..]), json!({})).await;
        assert!(matches!(created, Ok(_) | Err((409, _))), "{created:?}");
        names(&kube, ROLE, "fieldSelector", &Scope::new(None, Some(name)).field_selector().unwrap()).await
    };
    let check = |name: &str, theirs| {
        assert_eq!(theirs, Ok(vec![name.to_owned()]));
        true
    };
    compare(100, name, ask, check).await;
}
