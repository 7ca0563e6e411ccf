//! What `status` reads for its subject, and gives as text, as data and as a verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use wasmfleet_clusters::text::suggestion;
use wasmfleet_clusters::{Cluster, Form, Kind};
use wasmfleet_engine::api::Module;
use wasmfleet_fleet::{Detail, Fleet, Gaps, Member, MemberState, PlacementId, Reader, Reading, State, modules};

use super::overview::{self, Overview};
use super::{Subject, fleet};

pub struct View {
    content: Content,
    /// The kinds that the Modules ask to have shown.
    overviews: Vec<Arc<Overview>>,
    gaps: Gaps,
}

enum Content {
    All(Vec<(Module, String)>, Fleet),
    Module(Box<Module>, String),
    /// Both APIs may have a placement of the name.
    Placement(Vec<Detail>, Fleet),
    Member(Box<Member>, Fleet),
    Missing(String),
}

pub struct Viewer {
    cluster: Arc<Cluster>,
    reader: Reader,
    subject: Option<Subject>,
    namespace: Option<String>,
    /// Each with the version of its kind.
    overviews: BTreeMap<Kind, (u64, Arc<Overview>)>,
}

impl Viewer {
    pub fn new(cluster: Arc<Cluster>, reader: Reader, subject: Option<Subject>, namespace: Option<String>) -> Self {
        Self { cluster, reader, subject, namespace, overviews: BTreeMap::new() }
    }

    /// Fails if there is nothing to show.
    pub async fn once(mut self, as_data: bool) -> Result<View> {
        let mut content = None;
        if let None | Some(Subject::Module(_)) = &self.subject {
            let api = modules::api(&self.cluster).await?;
            // Data has no place to say that its items are missing.
            if as_data && self.subject.is_none() {
                api.list_objects(Form::Metadata).await?;
            }
            // One who may get a Module need not be allowed to list them.
            if let Some(Subject::Module(name)) = &self.subject
                && let Some(json) = api.get::<Box<RawValue>>(name).await?
            {
                let module = Module::read(json.get()).map_err(anyhow::Error::msg)?;
                content = Some(Content::Module(Box::new(module), json.get().into()));
            }
        }
        let mut reading = self.reader.read();
        let content = match content {
            Some(content) => content,
            None => read(&mut reading, self.subject.as_ref(), self.namespace.as_deref()).await,
        };
        let gaps = reading.finish();
        match (&content, &gaps.lost) {
            (_, Some(cause)) => bail!("{cause}"),
            (Content::Missing(message), _) => bail!("{}", [vec![message.clone()], gaps.messages()].concat().join("\n")),
            (Content::All(modules, fleet), _)
                if modules.is_empty() && fleet.placements.is_empty() && !gaps.is_empty() =>
            {
                bail!("{}", [Vec::from_iter(gaps.refusal.clone()), gaps.messages()].concat().join("\n"))
            }
            _ => {}
        }
        let mut overviews = Vec::new();
        for kind in content.overview_kinds() {
            overviews.push(Arc::new(overview::of(&self.cluster, kind, self.namespace.as_deref()).await));
        }
        Ok(View { content, overviews, gaps })
    }

    /// From watches. A kind's table is asked for again only when one of its objects has changed.
    pub async fn again(&mut self) -> View {
        let mut reading = self.reader.read();
        let content = read(&mut reading, self.subject.as_ref(), self.namespace.as_deref()).await;
        let mut overviews = Vec::new();
        for kind in content.overview_kinds() {
            let version = reading.version_of(kind).await;
            let is_current = |(seen, known): &(u64, Arc<Overview>)| *seen == version && !known.may_recover;
            if !self.overviews.get(kind).is_some_and(is_current) && !self.cluster.is_down() {
                self.overviews.insert(
                    kind.clone(),
                    (version, Arc::new(overview::of(&self.cluster, kind, self.namespace.as_deref()).await)),
                );
            }
            overviews.extend(self.overviews.get(kind).map(|(_, overview)| overview.clone()));
        }
        View { content, overviews, gaps: reading.finish() }
    }
}

async fn read(reading: &mut Reading<'_>, subject: Option<&Subject>, namespace: Option<&str>) -> Content {
    match subject {
        None => Content::All(reading.modules().await, reading.fleet().await),
        Some(Subject::Module(name)) => {
            let mut all = reading.modules().await;
            if let Some((module, json)) = all.extract_if(.., |(module, _)| module.name() == name).next() {
                return Content::Module(Box::new(module), json);
            }
            let fleet = reading.fleet().await;
            let similar = if fleet.placements.iter().any(|placement| placement.id.name == *name) {
                format!("; did you mean placement/{name}?")
            } else if fleet.member(name).is_some() {
                format!("; did you mean member/{name}?")
            } else {
                suggestion(name, all.iter().map(|(module, _)| module.name()))
            };
            Content::Missing(format!("there is no Module {name}{similar}"))
        }
        Some(Subject::Member(name)) => {
            let fleet = reading.fleet().await;
            match fleet.member(name) {
                Some(member) => Content::Member(Box::new(member.clone()), fleet),
                None => Content::Missing(format!(
                    "the hub has no member {name}{}",
                    suggestion(name, fleet.members.iter().map(|member| &member.name))
                )),
            }
        }
        Some(Subject::Placement(name)) => {
            let (fleet, mut details) = (reading.fleet().await, Vec::new());
            let within = namespace.map(|namespace| format!("{namespace}/{name}"));
            let name =
                within.filter(|name| fleet.placements.iter().any(|it| it.id.name == *name)).unwrap_or(name.clone());
            for placement in fleet.placements.iter().filter(|placement| placement.id.name == name) {
                details.push(reading.detail(&fleet, placement).await);
            }
            if details.is_empty() {
                let similar = suggestion(&name, fleet.placements.iter().map(|placement| &placement.id.name));
                let hint = if fleet.members.is_empty() && similar.is_empty() { "; is this the hub?" } else { &similar };
                return Content::Missing(format!("there is no placement {name}{hint}"));
            }
            Content::Placement(details, fleet)
        }
    }
}

impl Content {
    fn modules(&self) -> Vec<&Module> {
        match self {
            Self::All(modules, _) => modules.iter().map(|(module, _)| module).collect(),
            Self::Module(module, _) => vec![module],
            _ => Vec::new(),
        }
    }

    /// The kinds that get a table of their own.
    fn overview_kinds(&self) -> BTreeSet<&Kind> {
        let active = self.modules().into_iter().flat_map(|module| &module.status.revisions.active);
        let kinds = active.flat_map(|active| &active.overview);
        kinds.filter(|kind| !matches!(self, Self::All(..)) || !Fleet::covers(kind)).collect()
    }
}

fn as_data(module: &str) -> Result<Value> {
    let mut object: Value = serde_json::from_str(module)?;
    fleet_rules::json::remove(&mut object, "/metadata", &["managedFields"]);
    Ok(object)
}

impl View {
    /// Without `with_ages`, it changes only when the cluster does, and not with each heartbeat.
    pub fn text(&self, with_ages: bool) -> String {
        let now = |fleet: &Fleet| with_ages.then_some(fleet.now);
        let overviews: Vec<_> = self.overviews.iter().map(|overview| overview.text.clone()).collect();
        let mut parts = match &self.content {
            Content::All(modules, fleet) => {
                let first = match modules.as_slice() {
                    [] if self.gaps.is_empty() => "There are no Modules. `wasmfleet deploy` adds one.".into(),
                    [] => String::new(),
                    _ => super::modules::text(&self.content.modules(), false),
                };
                [vec![first], overviews, vec![fleet::members(fleet, now(fleet)), fleet::placements(fleet)]].concat()
            }
            Content::Module(module, _) => [vec![super::modules::text(&[module], true)], overviews].concat(),
            Content::Placement(details, fleet) => details.iter().map(|it| fleet::placement(it, now(fleet))).collect(),
            Content::Member(member, fleet) => vec![fleet::member(member, fleet, now(fleet))],
            Content::Missing(message) => vec![message.clone()],
        };
        if let Some(cause) = &self.gaps.lost {
            parts.insert(0, format!("The connection is lost, so this is what was last seen: {cause}"));
        }
        parts.extend(self.gaps.messages());
        parts.retain(|part| !part.is_empty());
        parts.join("\n\n")
    }

    /// What the data has no place for.
    pub fn warnings(&self) -> Vec<String> {
        let missing = if let Content::Missing(message) = &self.content { Some(message.clone()) } else { None };
        self.gaps.lost.iter().cloned().chain(missing).chain(self.gaps.messages()).collect()
    }

    pub fn data(&self) -> Result<Value> {
        Ok(match &self.content {
            Content::All(modules, fleet) => {
                let items = modules.iter().map(|(_, json)| as_data(json)).collect::<Result<Vec<_>>>()?;
                json!({"apiVersion": "v1", "kind": "List", "items": items, "members": fleet.members, "placements": fleet.placements})
            }
            Content::Module(_, json) => as_data(json)?,
            Content::Placement(details, _) => json!(details[0]),
            Content::Member(member, fleet) => {
                let mut data = json!(member);
                let placed = fleet.placed_on(&member.name).into_iter().map(|(id, cell)| {
                    let mut cell = json!(cell);
                    (cell["name"], cell["api"]) = (json!(id.name), json!(id.api));
                    cell
                });
                data["placements"] = placed.collect();
                data
            }
            Content::Missing(_) => Value::Null,
        })
    }

    /// Whatever makes `--exit-code` fail.
    pub fn unsound(&self) -> Vec<String> {
        let faulty = |module: &Module| Some(format!("Module {} ({})", module.name(), modules::fault(module)?));
        let mut unsound: Vec<_> = self.content.modules().into_iter().filter_map(faulty).collect();
        unsound.extend(self.overviews.iter().flat_map(|overview| overview.unsound.clone()));
        let lacking = |id: &PlacementId, state: State, fleet| {
            (state != State::Available).then(|| format!("placement {} ({})", fleet::label(id, fleet), state.word()))
        };
        let unready = |member: &Member| {
            (member.state > MemberState::Left).then(|| format!("member {} ({})", member.name, member.state.word()))
        };
        match &self.content {
            Content::All(_, fleet) => {
                unsound.extend(fleet.members.iter().filter(|it| it.state != MemberState::Unknown).filter_map(unready));
                unsound.extend(fleet.placements.iter().filter_map(|it| lacking(&it.id, it.state, fleet)));
                unsound.extend(self.gaps.unreadable.iter().cloned());
                unsound
                    .extend(self.gaps.hidden_essentials().into_iter().map(|kind| format!("{kind} (hidden by RBAC)")));
            }
            Content::Placement(details, fleet) => {
                unsound.extend(details.iter().filter_map(|it| lacking(&it.placement.id, it.placement.state, fleet)));
            }
            Content::Member(member, fleet) => {
                unsound.extend(unready(member));
                let placed = fleet.placed_on(&member.name);
                unsound.extend(placed.into_iter().filter_map(|(id, cell)| lacking(id, cell.state, fleet)));
                unsound.extend(self.gaps.messages());
            }
            Content::Module(..) | Content::Missing(_) => {}
        }
        unsound
    }
}
