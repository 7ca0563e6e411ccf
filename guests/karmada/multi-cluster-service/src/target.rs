//! One manifest's object on a member.

use fleet_rules::ResourceId;
use fleet_rules::annotations::DELETE_DATA;
use fleet_rules::json::annotation;
use fleet_rules::member::{containment, data, own_fields, update};
use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Error, MetaExt, Metadata, ObjectMeta, Result, Write, log};

use crate::keys::{CONFLICT, CREATED, MANAGED, MEMBERS_OWN, SERVICE_NAME, WORK_ID};
use crate::manifest::{self, Identity};
use crate::member::Member;
use crate::member_object::{MembersOwn, disowned, is_ours, original_uid, updated, was_created_by_us};
use crate::work::{Role, Work};

pub struct Target<'a> {
    member: wasmfleet_sdk::Cluster,
    api: Api<Value>,
    identity: Identity<'a>,
    manifest: Value,
    work: &'a Work,
}

impl<'a> Target<'a> {
    pub fn new(object: &'a Value, work: &'a Work, member: &Member) -> Result<Self> {
        let (identity, member) = (Identity::of(object), member.spec.connect()?);
        if !identity.is_complete() {
            return Err(Error::new("a manifest needs an apiVersion, a kind and a name"));
        }
        let namespace = Some(identity.namespace).filter(|namespace| !namespace.is_empty());
        let api = Api::untyped(identity.api_version, identity.kind).within(namespace).on(&member);
        Ok(Self { member, api, identity, manifest: manifest::prepare(object, &work.metadata), work })
    }

    /// The hub can be registered as a member. Comparing uids is not enough there: between the original's deletion
    /// and its Work's, it would be made again as its own copy.
    fn is_original(&self, live: Option<&Value>) -> Result<bool> {
        let Some(uid) = original_uid(&self.manifest) else { return Ok(false) };
        if live.is_some_and(|live| live["metadata"]["uid"] == uid) {
            return Ok(true);
        }
        let space = |namespaces: Api<Namespace>| {
            let space = namespaces.live().get_view::<Metadata>(self.work.metadata.namespace())?;
            Ok::<_, Error>(space.map(|space| space.metadata.uid))
        };
        let on_member = space(Api::all().on(&self.member))?;
        Ok(on_member.is_some() && on_member == space(Api::all())?)
    }

    pub fn apply(&self) -> Result<()> {
        let work = &self.work.metadata;
        // A list opens one watch for the namespace, which the get then shares. Alone, each get would open its own.
        self.api
            .clone()
            .cached()
            .list_view::<Metadata>(&format!("{WORK_ID}={}", work.label(WORK_ID).unwrap_or_default()))?;
        let live = self.api.get(self.identity.name)?;
        let next = live.as_ref().map(|live| updated(&self.manifest, live));
        if (live.is_some() && next == live) || self.is_original(live.as_ref())? {
            return Ok(());
        }
        let Some((live, mut next)) = live.zip(next) else { return self.create() };
        if !is_ours(&live, work) {
            match MembersOwn::of(work, &self.manifest) {
                MembersOwn::Use if self.identity.is_service() => return Ok(()),
                MembersOwn::Overwrite => next["metadata"]["annotations"][CREATED] = json!("false"),
                MembersOwn::Use | MembersOwn::Refuse => {
                    let cause =
                        format!("it exists and is not ours; the annotation {CONFLICT}: overwrite would take it over");
                    return Err(Error::new(cause));
                }
            }
        }
        let refusal = match own_fields::changes_headlessness(&next, &live) {
            true => Error::new(update::HEADLESSNESS_IS_FIXED),
            false => match self.checked(self.api.replace(&next)).send() {
                Err(refusal) if update::is_invalid(&refusal) => refusal,
                result => return result,
            },
        };
        let is_recreated = original_uid(&live).zip(original_uid(&self.manifest)).is_some_and(|(was, is)| was != is);
        if is_recreated && self.may_delete(&self.api.clone().live().get(self.identity.name)?.unwrap_or_default()) {
            return update::recreate(&self.api, &live, &self.to_create()).map(drop);
        }
        Err(refusal)
    }

    /// Slices skip strict field validation. Their fields come from the provider and not from a user, and an older
    /// consumer can safely drop the newest ones.
    fn checked(&self, write: Write<Value>) -> Write<Value> {
        if matches!(self.work.role(), Role::Dispatched { .. }) { write } else { write.strict() }
    }

    fn to_create(&self) -> Value {
        let mut object = self.manifest.clone();
        object["metadata"]["annotations"][CREATED] = json!("true");
        object
    }

    fn create(&self) -> Result<()> {
        self.check_that_its_service_is_shared()?;
        let send = |object: &Value| self.checked(self.api.create(object)).stored();
        match update::create(&self.to_create(), send) {
            Err(error) if error.is_not_found() => {
                self.create_namespace().and_then(|()| update::create(&self.to_create(), send))
            }
            result => result,
        }
        .map(drop)
    }

    /// A slice would send the traffic of a member's own Service to another cluster.
    fn check_that_its_service_is_shared(&self) -> Result<()> {
        let is_refused = self.work.metadata.annotation(MEMBERS_OWN) == Some(MembersOwn::Refuse.name());
        let Some(name) = self.manifest["metadata"]["labels"][SERVICE_NAME].as_str() else { return Ok(()) };
        if is_refused && matches!(self.work.role(), Role::Dispatched { .. }) {
            let services = Api::untyped("v1", "Service").within(Some(self.identity.namespace)).on(&self.member);
            services.clone().cached().list_view::<Metadata>(MANAGED)?;
            let service = services.wake_on(&["/metadata/labels"]).get_view::<Metadata>(name)?;
            if service.is_some_and(|service| service.metadata.label(MANAGED) != Some("true")) {
                return Err(Error::new(format!(
                    "the Service {name} is the member's own, so it gets no endpoints from others"
                )));
            }
        }
        Ok(())
    }

    fn create_namespace(&self) -> Result<()> {
        let metadata = ObjectMeta {
            name: Some(self.identity.namespace.into()),
            labels: Some([(MANAGED.into(), "true".into())].into()),
            ..Default::default()
        };
        let created = Api::all().on(&self.member).create(&Namespace { metadata, ..Default::default() }).send();
        created.or_else(|error| if error.is_conflict() { Ok(()) } else { Err(error) })
    }

    /// `live` must come from a live read.
    fn may_delete(&self, live: &Value) -> bool {
        let id = ResourceId::of(live);
        let is_data =
            (data::is_storage(&id) || containment::is_container(&id)) && annotation(live, DELETE_DATA) != Some("true");
        is_ours(live, &self.work.metadata) && was_created_by_us(live, &self.work.metadata) && !is_data
    }

    pub fn remove(&self, preserve: bool) -> Result<()> {
        let Some(live) = self.api.clone().live().get(self.identity.name)? else { return Ok(()) };
        if !is_ours(&live, &self.work.metadata) || self.is_original(Some(&live))? {
            return Ok(());
        }
        let (id, cluster) = (ResourceId::of(&live), self.work.cluster().unwrap_or_default());
        if preserve || !self.may_delete(&live) {
            self.api.replace(&disowned(&live)).send()?;
            let message = format!("{id} stays on {cluster}, and is the member's own from now on");
            Api::<Work>::all().normal(&self.work.metadata, "Kept", &message);
        } else {
            self.api.delete_if_unchanged(&serde_json::from_value(live["metadata"].clone())?).send()?;
            log::info(format!("deleted {id} on {cluster}"));
            Api::<Work>::all().normal(&self.work.metadata, "Removed", &format!("Deleted on {cluster}: {id}"));
        }
        Ok(())
    }
}
