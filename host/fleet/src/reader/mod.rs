//! Reads a hub, once or again and again from watches.

mod placements;

use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_rules::annotations::WARNING;
use fleet_rules::modules::{ENVELOPE_PREFIX, is_module};
use fleet_rules::{V1ALPHA1, V1BETA1};
use fleet_v1beta1::work::Work;
use fleet_v1beta1::{keys, kinds};
use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_clusters::{Cluster, Kind, Object};
use wasmfleet_engine::api::{API_VERSION, KIND, Module, PREVIEW_KIND, Report};
use wasmfleet_sdk::MetaExt;

use self::placements::Memos;
use crate::api::{FleetApi, text};
use crate::members::{Probed, Record};
use crate::memo::{Memo, fingerprint_of};
use crate::services::{self, KarmadaObject};
use crate::source::{Query, Source, parse};
use crate::{Cell, Gaps, Member, Placement, PlacementId, ServiceCluster, SharedService};

const KARMADA_CLUSTERS: (&str, &str) = ("cluster.karmada.io/v1alpha1", "Cluster");
const SERVICE_CLUSTERS: (&str, &str) = ("kubecarrier.io/v1alpha1", "ServiceCluster");

type Parsed<T> = Memo<Result<Arc<T>, String>>;

pub struct Fleet {
    /// By name.
    pub members: Vec<Member>,
    /// By name.
    pub placements: Vec<Arc<Placement>>,
    pub now: Timestamp,
}

impl Fleet {
    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name == name)
    }

    /// The placements that have a cell for the member.
    pub fn placed_on(&self, member: &str) -> Vec<(&PlacementId, &Cell)> {
        self.placements.iter().filter_map(|it| Some((&it.id, it.cells.get(member)?))).collect()
    }

    /// Whether a [`Fleet`] says all that the objects of this kind do.
    pub fn covers(kind: &Kind) -> bool {
        let others = [V1BETA1.member_clusters, V1ALPHA1.member_clusters].into_iter().chain(kinds::PLACEMENTS.both());
        let known = [KARMADA_CLUSTERS, SERVICE_CLUSTERS, placements::V1ALPHA1_PLACEMENTS];
        others.map(|it| (it.api_version, it.name)).chain(known).any(|it| it == (&kind.api_version, &kind.kind))
    }
}

/// What a member has kept of a Work. Only the member itself knows, once the Work has gone.
pub struct Kept {
    pub work: String,
    pub message: String,
}

/// What a member runs of a placed Module.
pub struct Revision {
    pub id: String,
    pub digest: String,
}

pub struct Reader {
    source: Source,
    /// Namespaced kinds are read only there, if it is set.
    namespace: Option<String>,
    records: Parsed<Record>,
    probed: Parsed<Probed>,
    karmada_works: Parsed<KarmadaObject>,
    memos: Memos,
}

/// One look at the hub. What it returns is complete only if it ends with no gaps.
pub struct Reading<'a>(&'a mut Reader);

impl Reader {
    /// Each reading lists what it needs.
    pub fn live(cluster: Arc<Cluster>, namespace: Option<String>) -> Self {
        Self::new(Source::new(cluster, false), namespace)
    }

    /// Readings share watches, which stay open while they are used.
    pub fn watching(cluster: Arc<Cluster>, namespace: Option<String>) -> Self {
        Self::new(Source::new(cluster, true), namespace)
    }

    fn new(source: Source, namespace: Option<String>) -> Self {
        let (records, probed, karmada_works, memos) = Default::default();
        Self { source, namespace, records, probed, karmada_works, memos }
    }

    pub fn read(&mut self) -> Reading<'_> {
        self.source.begin_reading();
        Reading(self)
    }
}

fn parse_all<T: serde::de::DeserializeOwned>(
    source: &Source,
    memo: &mut Parsed<T>,
    objects: &[Arc<Object>],
) -> Vec<Arc<T>> {
    objects.iter().filter_map(|it| source.keep(memo.get(it.mark(), || parse(it).map(Arc::new)))).collect()
}

impl Reading<'_> {
    pub fn finish(self) -> Gaps {
        self.0.source.close_unused_watches();
        Gaps { is_for_all_namespaces: self.0.namespace.is_none(), ..self.0.source.take_gaps() }
    }

    pub async fn fleet(&mut self) -> Fleet {
        let now = Timestamp::now();
        let listed = placements::list(&self.0.source, self.0.namespace.as_deref());
        let (registrations, listed) = futures::join!(self.registrations(), listed);
        let mut members = self.members(registrations, now);
        let placements = self.0.memos.placements(&self.0.source, listed, &mut members, now).await;
        Fleet { members: members.into_values().collect(), placements, now }
    }

    /// The MemberClusters of each API, the Karmada Clusters and the ServiceClusters.
    async fn registrations(&self) -> Vec<Vec<Arc<Object>>> {
        let queries = [
            Query::of(V1BETA1.member_clusters),
            Query::of(V1ALPHA1.member_clusters),
            Query::new(KARMADA_CLUSTERS.0, KARMADA_CLUSTERS.1),
            Query::new(SERVICE_CLUSTERS.0, SERVICE_CLUSTERS.1).within(self.0.namespace.as_deref()),
        ];
        join_all(queries.map(|query| self.0.source.list(query))).await
    }

    fn members(&mut self, registrations: Vec<Vec<Arc<Object>>>, now: Timestamp) -> BTreeMap<String, Member> {
        let Reader { source, records, probed, .. } = &mut *self.0;
        records.next_round();
        probed.next_round();
        let mut members = BTreeMap::new();
        fn entry<'a>(members: &'a mut BTreeMap<String, Member>, name: &str) -> &'a mut Member {
            members.entry(name.into()).or_insert_with(|| Member::named(name))
        }
        for (api, objects) in [FleetApi::V1beta1, FleetApi::V1alpha1].into_iter().zip(&registrations) {
            for record in parse_all(source, records, objects) {
                entry(&mut members, record.cluster.metadata.name()).add_record(api, record.clone(), now);
            }
        }
        for cluster in parse_all(source, probed, &registrations[2]) {
            entry(&mut members, cluster.metadata.name()).add_probed("Karmada Cluster", &cluster);
        }
        let mut namesakes = BTreeMap::<_, Vec<_>>::new();
        for cluster in parse_all(source, probed, &registrations[3]) {
            namesakes.entry(cluster.metadata.name().to_owned()).or_default().push(cluster);
        }
        for (name, clusters) in &namesakes {
            for cluster in clusters {
                // Those of one name in several namespaces may be different clusters.
                let full = format!("{}/{name}", cluster.metadata.namespace());
                entry(&mut members, if clusters.len() == 1 { name } else { &full })
                    .add_probed("ServiceCluster", cluster);
            }
        }
        members
    }

    /// Each with its JSON.
    pub async fn modules(&mut self) -> Vec<(Module, String)> {
        let listed = self.0.source.list(Query::new(API_VERSION, KIND)).await;
        let read = |json: String| Some((self.0.source.keep(Module::read(&json))?, json));
        listed.iter().map(|object| object.to_json()).filter_map(read).collect()
    }

    /// None unless it is about the Module's present candidate.
    pub async fn preview(&mut self, module: &Module) -> Option<Report> {
        let candidate = module.status.candidate.as_ref().filter(|_| module.is_observed())?;
        let previews = self.0.source.list(Query::new(API_VERSION, PREVIEW_KIND)).await;
        let preview: Value = self.0.source.keep(parse(previews.iter().find(|it| it.key.name() == module.name())?))?;
        Report::deserialize(&preview["report"]).ok().filter(|report| report.candidate == candidate.record.id)
    }

    /// By member, as each has reported it in the Work that carries the Module.
    pub async fn revisions(&mut self, module: &str) -> BTreeMap<String, Revision> {
        let labels = format!("{}={ENVELOPE_PREFIX}{module}", keys::ENVELOPE_NAME);
        let works: Vec<Work> = self.0.source.list_as(Query::of(kinds::WORKS).matching(labels)).await;
        let revision = |work: &Work| {
            let entry = work.status.manifest_conditions.iter().find(|entry| is_module(&entry.identifier.object()))?;
            let active = &entry.back_reported_status.as_ref()?.observed_status["status"]["active"];
            let member = work.metadata.namespace().strip_prefix(&fleet_rules::membership::member_namespace(""))?;
            Some((member.into(), Revision { id: text(&active["id"]).into(), digest: text(&active["digest"]).into() }))
        };
        works.iter().filter_map(revision).collect()
    }

    pub async fn kept(&mut self) -> Vec<Kept> {
        let list = |kind| self.0.source.list_as::<Probed>(Query::of(kind).metadata());
        let records = join_all([V1BETA1.applied_works, V1ALPHA1.applied_works].map(list)).await;
        let kept = |Probed { metadata, .. }: &Probed| {
            Some(Kept { work: metadata.name().into(), message: metadata.annotation(WARNING)?.into() })
        };
        records.iter().flatten().filter_map(kept).collect()
    }

    pub async fn services(&mut self) -> (Vec<SharedService>, Vec<ServiceCluster>) {
        let Reader { source, namespace, karmada_works, .. } = &mut *self.0;
        let namespace = namespace.as_deref();
        let works = Query::new("work.karmada.io/v1alpha1", "Work").matching(karmada_api::keys::MCS_NAME.into());
        let (shared, works, clusters, service_clusters) = futures::join!(
            source.list_as(Query::new("networking.karmada.io/v1alpha1", "MultiClusterService").within(namespace)),
            source.list(works),
            source.list_as::<Probed>(Query::new(KARMADA_CLUSTERS.0, KARMADA_CLUSTERS.1)),
            source.list_as::<Probed>(Query::new(SERVICE_CLUSTERS.0, SERVICE_CLUSTERS.1).within(namespace)),
        );
        karmada_works.next_round();
        let works = parse_all(source, karmada_works, &works);
        let clusters = clusters.iter().map(|cluster| (cluster.metadata.name(), cluster)).collect();
        (
            services::shared(&shared, works.iter().map(Arc::as_ref), &clusters),
            service_clusters.iter().map(ServiceCluster::of).collect(),
        )
    }

    /// A number that changes whenever an object of the kind does.
    pub async fn version_of(&mut self, kind: &Kind) -> u64 {
        fingerprint_of(&self.0.source.list(Query::new(&kind.api_version, &kind.kind).metadata()).await)
    }
}
