//! What lives as long as the host, and what lives as long as a Module.

pub mod history;
mod host;
mod interceptor;
mod key_states;
mod module;
mod options;
mod policies;
mod primary_watch;
mod question;

pub(crate) use self::host::HostContext;
pub(crate) use self::interceptor::{GuestRequest, GuestWrite, Interceptor};
pub(crate) use self::key_states::{KeyState, Memo, Problem};
pub(crate) use self::module::ModuleContext;
pub use self::options::{Builtin, Election, KindCondition, Options, PresetModule, SourcePolicy, WebhookOptions};
pub(crate) use self::policies::{Chain, Link, Observer, Reviewer};
pub(crate) use self::primary_watch::PrimaryWatch;
pub use self::question::Verdict;
pub(crate) use self::question::{Changes, Facts, Labels, Question};
