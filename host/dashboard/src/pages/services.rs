//! Shared Services, and ServiceClusters.

use k8s_openapi::jiff::Timestamp;
use maud::{Markup, html};
use wasmfleet_fleet::{Endpoint, Participant, Reading, ServiceCluster, SharedService, State};

use super::parts::{self, ago, count, marked};
use super::{Page, SERVICES, paging};
use crate::params::Params;

const SERVICES_SHOWN: usize = 10;
const MAX_ENDPOINTS: usize = 20;
const MAX_PARTICIPANTS: usize = 20;

pub async fn page(mut reading: Reading<'_>, params: &Params) -> Page {
    let (shared, clusters) = reading.services().await;
    let gaps = reading.finish();
    let shared = paging::page(shared, SERVICES_SHOWN, "services", params, |it| it.state == State::Available);
    let clusters = paging::page(clusters, paging::ROWS, "clusters", params, |it| it.state == State::Available);
    let content = html! {
        h1 { "Services" }
        section #shared {
            h2 { "Shared Services" }
            (shared.links)
            @for service in &shared.items { (card(service)) }
            @if shared.items.is_empty() && gaps.is_empty() {
                p {
                    "No Service is shared. Join the members with " code { "--with multi-cluster-service" }
                    ", and create a MultiClusterService that has the name of a Service on the hub."
                }
            }
        }
        section #service-clusters {
            h2 { "ServiceClusters" }
            (clusters.links)
            @if !clusters.items.is_empty() {
                (service_clusters(&clusters.items, Timestamp::now()))
            } @else if gaps.is_empty() {
                p { "There are none. Joining a member with " code { "--with service-cluster" } " adds one." }
            }
        }
    };
    Page::new(SERVICES, "Services", gaps, content)
}

fn card(service: &SharedService) -> Markup {
    let rows = html! { (side("provider", &service.providers)) (side("consumer", &service.consumers)) };
    html! {
        div .card id={ "service-" (service.name) } {
            h3 { (service.name) " " (parts::state(service.state)) }
            (parts::notes(&service.notes))
            (parts::table(&service.name, &["Cluster", "Role", "State", "Endpoints"], rows))
        }
    }
}

fn side(role: &str, participants: &[Participant]) -> Markup {
    let mut shown: Vec<_> = participants.iter().collect();
    if shown.len() > MAX_PARTICIPANTS {
        shown.sort_by_key(|participant| std::cmp::Reverse(participant.state));
    }
    let left_out = shown.split_off(shown.len().min(MAX_PARTICIPANTS)).len();
    html! {
        @for Participant { cluster, state, message, endpoints: all } in shown {
            tr {
                th scope="row" { (cluster) }
                td { (role) }
                td { (parts::state(*state)) }
                td .wide { (endpoints(cluster, all)) @if !message.is_empty() { div { (message) } } }
            }
        }
        @if left_out > 0 { tr { td colspan="4" { small { "and " (count(left_out, &format!("more {role}"))) } } } }
    }
}

fn endpoints(cluster: &str, all: &[Endpoint]) -> Markup {
    html! {
        @if all.is_empty() { small { "none" } }
        @for endpoint in all.iter().take(MAX_ENDPOINTS) {
            div {
                code { (endpoint.address) }
                @for port in &endpoint.ports { " port " (port) }
                @if endpoint.provider != cluster { " from " (endpoint.provider) }
                @if !endpoint.is_ready { " " (marked(State::Waiting, "not ready")) }
            }
        }
        @if all.len() > MAX_ENDPOINTS { small { "and " (all.len() - MAX_ENDPOINTS) " more" } }
    }
}

fn service_clusters(clusters: &[ServiceCluster], now: Timestamp) -> Markup {
    let rows = html! {
        @for cluster in clusters {
            tr {
                th scope="row" { (cluster.name) }
                td { (marked(cluster.state, if cluster.state == State::Available { "ready" } else { "not ready" })) }
                td { (cluster.version) }
                td { @if let Some(time) = cluster.heartbeat { (ago(time, now)) } }
                td .wide { (cluster.message) }
            }
        }
    };
    parts::table("ServiceClusters", &["ServiceCluster", "State", "Kubernetes", "Heartbeat", "Cause"], rows)
}
