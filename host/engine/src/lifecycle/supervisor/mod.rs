//! Follows one Module: loads what its spec asks for, swaps when that has worked, goes back if it fails, and reports.

mod active;
mod candidate;
mod decisions;
mod standby;
mod status;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::watch;

use self::active::Active;
use self::decisions::Update;
use self::standby::Standby;
use super::ownership::{self, Ownership};
use super::status_writes::{read_live, report_failure};
use crate::admission::{WebhookServer, Webhooks};
use crate::api::{FailureReport, Module};
use crate::context::HostContext;
use crate::controller::Runner;

/// How often the status is compared with the facts, and so the most that a failing key can have it written.
const STATUS_PERIOD: Duration = Duration::from_millis(500);
const LAST_REPORT_TIMEOUT: Duration = Duration::from_secs(2);

/// The Module's latest state. None while it does not exist, or is another host's.
pub(super) type Latest = watch::Receiver<Option<Arc<Module>>>;

/// Runs the Module that `latest` holds now, until that very object is gone or the host stops. Returns after the drain.
pub(super) async fn supervise(host: Arc<HostContext>, server: Arc<WebhookServer>, mut latest: Latest) {
    let Some(module) = latest.borrow_and_update().clone() else { return };
    let mut supervisor = Supervisor::new(module, host.clone(), server);
    if AssertUnwindSafe(supervisor.follow(&mut latest)).catch_unwind().await.is_err() {
        host.stop_after_panic();
        // The supervisor becomes a standby, so that the state in which it panicked is not written to the status.
        supervisor.role = Role::Standby(Box::default());
    }
    supervisor.stop().await;
}

/// A supervisor begins as a standby, and changes its role whenever [`Ownership`] says so.
enum Role {
    /// Another replica or host runs the Module. This one keeps the same revision loaded, and answers its policies.
    Standby(Box<Standby>),
    /// This replica leads and its host holds the Module, so it reconciles, swaps and writes the status.
    Active(Box<Active>),
}

impl Role {
    /// Waits for a load to end or a probation to fail, and acts on that. It is safe to cancel.
    async fn handle_next_event(&mut self, module: &Module, runner: &mut Runner) -> Option<FailureReport> {
        match self {
            Self::Standby(standby) => standby.handle_next_event(module, runner).await,
            Self::Active(active) => {
                active.handle_next_event(module, runner).await;
                None
            }
        }
    }

    fn active(&self) -> Option<&Active> {
        if let Self::Active(active) = self { Some(active) } else { None }
    }
}

struct Supervisor {
    host: Arc<HostContext>,
    module: Arc<Module>,
    /// `module` may be from a history that a restore has undone, so it has to be read live.
    must_read: bool,
    runner: Runner,
    role: Role,
    ownership: Ownership,
    webhooks: Webhooks,
    /// Tells the webhooks of the role.
    is_active: watch::Sender<bool>,
}

impl Supervisor {
    fn new(module: Arc<Module>, host: Arc<HostContext>, server: Arc<WebhookServer>) -> Self {
        let is_active = watch::Sender::new(false);
        let supervisor = Self {
            runner: Runner::new(module.name(), host.clone()),
            role: Role::Standby(Box::default()),
            ownership: Ownership::default(),
            webhooks: Webhooks::new(server, &module, is_active.subscribe()),
            is_active,
            must_read: false,
            host,
            module,
        };
        supervisor.apply_switches();
        supervisor
    }

    /// Returns when the Module is no longer this host's, or the host stops.
    async fn follow(&mut self, latest: &mut Latest) {
        let shutdown = self.host.shutdown.clone();
        let mut leading = self.host.leading.subscribe();
        shutdown.run_until_cancelled(self.update_role()).await;
        loop {
            tokio::select! {
                biased;
                () = shutdown.cancelled() => return,
                _ = leading.changed() => {}
                failure = self.role.handle_next_event(&self.module, &mut self.runner) => {
                    if let Some(report) = failure && !self.ownership.is_held_by_another {
                        let _or_at_the_next_failure =
                            shutdown.run_until_cancelled(report_failure(&self.host, &self.module, report)).await;
                    }
                }
                changed = latest.changed() => {
                    let (Ok(()), Some(module)) = (changed, latest.borrow_and_update().clone()) else { return };
                    match Update::of(&module, &self.module, self.role.active().map(Active::written)) {
                        Update::Replaced => return,
                        Update::Older => {
                            self.must_read = true;
                            continue;
                        }
                        Update::OwnWrite => {
                            self.set_module(module);
                            continue;
                        }
                        Update::News => self.set_module(module),
                    }
                }
                () = tokio::time::sleep(STATUS_PERIOD) => {}
            }
            shutdown.run_until_cancelled(self.report()).await;
        }
    }

    fn set_module(&mut self, module: Arc<Module>) {
        let before = std::mem::replace(&mut self.module, module);
        if before.spec == self.module.spec {
            return;
        }
        self.apply_switches();
        if let Role::Active(active) = &mut self.role {
            active.spec_changed(&before.spec, &self.module, &self.runner);
        }
    }

    /// Applies the parts of the spec that need no loading.
    fn apply_switches(&self) {
        self.runner.suspend(self.module.spec.suspend);
        self.runner.context.history.set_recording(self.module.spec.recording.clone());
        self.host.options.log_levels.set(self.module.name(), self.module.spec.log_level);
    }

    async fn update_role(&mut self) {
        let mut module = self.module.clone();
        let is_ours = self.ownership.decide(&self.runner.context, &mut module, self.role.active().is_some()).await;
        self.set_module(module);
        self.is_active.send_if_modified(|before| std::mem::replace(before, is_ours) != is_ours);
        let module = &self.module;
        let runner = &mut self.runner;
        match (&mut self.role, is_ours) {
            (Role::Standby(standby), true) => {
                self.host.running.lock().insert(module.name().into(), Arc::downgrade(&runner.context));
                self.role = Role::Active(Box::new(Active::take_over(standby, module, runner)));
            }
            (Role::Active(active), false) => {
                self.host.running.lock().remove(module.name());
                self.role = Role::Standby(Box::new(active.step_down(module, runner)));
            }
            (Role::Standby(_), false) | (Role::Active(_), true) => {}
        }
        if let Role::Standby(standby) = &mut self.role {
            standby.follow(module, runner);
        }
    }

    async fn report(&mut self) {
        crate::util::failpoint::reach("supervisor");
        if self.must_read
            && let Ok(live) = read_live(&self.host, &self.module).await
        {
            self.must_read = false;
            if let Some(live) = live {
                self.set_module(Arc::new(live));
            }
        }
        self.update_role().await;
        let is_starting = match &self.role {
            Role::Standby(standby) => standby.is_starting(),
            Role::Active(active) => active.is_starting(),
        };
        if !is_starting && self.webhooks.state().is_some() {
            self.host.starting.lock().remove(self.module.name());
        }
        match &mut self.role {
            Role::Standby(_) => {
                self.host.metrics.observe_standby(self.module.name(), self.ownership.is_held_by_another)
            }
            Role::Active(active) => {
                let conflicting_host = self.ownership.conflicting_host(&self.runner.context);
                active.report(&self.module, &mut self.runner, &self.webhooks, conflicting_host).await;
            }
        }
    }

    async fn stop(mut self) {
        let host = &self.host;
        let module = &self.module;
        let name = self.module.name();
        host.policies.set_observer(name, None);
        if !host.shutdown.is_cancelled() {
            host.policies.serve(name, None);
        }
        if let Role::Active(active) = &mut self.role {
            active.stop_background_work(module);
            if !host.shutdown.is_cancelled() {
                self.webhooks.withdraw().await;
            }
        }
        self.runner.drain().await;
        if let Role::Active(active) = &mut self.role {
            let last_report = active.write_last_status(module, &mut self.runner);
            let _or_given_up = tokio::time::timeout(LAST_REPORT_TIMEOUT, last_report).await;
        }
        host.running.lock().remove(name);
        host.options.log_levels.set(name, None);
        let is_deselected = !host.shutdown.is_cancelled() && host.still_has(module) && !host.policies.knows(name);
        if self.role.active().is_some() && is_deselected {
            ownership::release(host, module).await;
        }
        host.metrics.forget_module(name);
        tracing::info!(module = name, "the module has stopped");
    }
}
