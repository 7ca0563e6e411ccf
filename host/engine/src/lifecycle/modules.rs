//! Keeps one supervisor running for each Module that this host selects.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use wasmfleet_clusters::{Cache, Object};

use super::supervisor::supervise;
use crate::admission::WebhookServer;
use crate::api::{ADMISSION, Module};
use crate::context::HostContext;

/// Returns after the shutdown, when every supervisor has drained. `has_seen_modules` is set once the policies of the
/// Modules that were there at the start are attached.
pub(crate) async fn supervise_all(
    host: &Arc<HostContext>,
    modules: Arc<Cache>,
    server: Arc<WebhookServer>,
    has_seen_modules: &AtomicBool,
) {
    let (sender, mut changes) = mpsc::unbounded_channel();
    let _subscription = host.modules.get_or_init(|| modules).follow(move |change, _| {
        let _stopped = sender.send((change.key.name().to_owned(), change.new.clone()));
    });
    has_seen_modules.store(changes.is_empty(), Ordering::Release);
    let mut supervisors = Supervisors { host: host.clone(), server, latest: HashMap::new(), tasks: JoinSet::new() };
    let mut batch = Vec::new();
    loop {
        tokio::select! {
            biased;
            () = host.shutdown.cancelled() => break,
            Some(ended) = supervisors.tasks.join_next() => match ended {
                Ok(name) => supervisors.ended(name),
                Err(_) => host.stop_after_panic(),
            },
            // Changes are taken all at once, so that at start-up every policy is attached before any reconcile runs.
            _ = changes.recv_many(&mut batch, usize::MAX) => {
                let declared: Vec<_> = batch.drain(..).filter_map(|(name, object)| declare(host, name, object)).collect();
                if !has_seen_modules.load(Ordering::Acquire) {
                    let with_webhooks = declared.iter().filter(|declared| declared.has_webhooks());
                    host.starting.lock().extend(with_webhooks.map(|declared| declared.name.clone()));
                    has_seen_modules.store(true, Ordering::Release);
                }
                for module in declared {
                    supervisors.update(module);
                }
            }
        }
    }
    while let Some(ended) = supervisors.tasks.join_next().await {
        if ended.is_err() {
            host.stop_after_panic();
        }
    }
}

struct Declared {
    name: String,
    /// None unless the Module exists and is this host's to run.
    module: Option<Arc<Module>>,
}

impl Declared {
    fn has_webhooks(&self) -> bool {
        let mut attachments = self.module.iter().flat_map(|module| &module.spec.revision.policies);
        attachments.any(|attachment| attachment.point == ADMISSION)
    }
}

/// Tells the policy registry of the Module's new state. None if that cannot be read, so that nothing changes.
fn declare(host: &HostContext, name: String, object: Option<Arc<Object>>) -> Option<Declared> {
    let Some(object) = object.filter(|object| !object.deleting) else {
        host.policies.leave(&name, Vec::new());
        return Some(Declared { name, module: None });
    };
    let module = Module::read(&object.to_json())
        .inspect_err(|cause| tracing::error!(module = name, cause, "cannot read the Module, so it runs on as it was"))
        .ok()?;
    if !host.options.module_selector.matches(&object) {
        let is_stranded = module.status.host.as_ref().is_some_and(|holder| holder.name == host.options.name);
        host.policies.leave(&name, if is_stranded { module.host_bound_policies() } else { Vec::new() });
        return Some(Declared { name, module: None });
    }
    host.policies.declare(&module);
    Some(Declared { name, module: Some(Arc::new(module)) })
}

struct Supervisors {
    host: Arc<HostContext>,
    server: Arc<WebhookServer>,
    /// The latest state of each Module that has a supervisor task.
    latest: HashMap<String, watch::Sender<Option<Arc<Module>>>>,
    /// Each task returns its Module's name.
    tasks: JoinSet<String>,
}

impl Supervisors {
    fn update(&mut self, Declared { name, module }: Declared) {
        match self.latest.get(&name) {
            Some(latest) => drop(latest.send_replace(module)),
            None if module.is_some() => self.start(name, module),
            None => {}
        }
    }

    /// A Module that was made again has waited for its predecessor's drain, so that no key runs in both.
    fn ended(&mut self, name: String) {
        self.host.starting.lock().remove(&name);
        let module = self.latest.remove(&name).and_then(|latest| latest.borrow().clone());
        self.update(Declared { name, module });
    }

    fn start(&mut self, name: String, module: Option<Arc<Module>>) {
        let (sender, latest) = watch::channel(module);
        self.latest.insert(name.clone(), sender);
        self.tasks.spawn(supervise(self.host.clone(), self.server.clone(), latest).map(|()| name));
    }
}
