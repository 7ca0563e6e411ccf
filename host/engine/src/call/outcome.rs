//! How a reconcile ended.

use serde::Deserialize;
use wasmfleet_sandbox::{Stopped, abi};

use super::{Exchanges, convert};
use crate::queue::OwnWrites;
use crate::revision::probation::{CallFacts, FailureKind};
use crate::telemetry::ReconcileResult;
use crate::util::text::shorten;

const MAX_MEMO_BYTES: usize = 64 << 10;

pub(crate) enum Outcome {
    Succeeded(abi::Success),
    Failed(abi::Failure),
    Stopped(Stopped),
}

pub(crate) struct Ended {
    pub outcome: Outcome,
    pub own_writes: OwnWrites,
    pub facts: CallFacts,
    /// These are kept only on probation.
    pub exchanges: Exchanges,
}

/// No result takes an option yet, and one that is ignored could hide a mistake.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct ResultOptions {}

impl Outcome {
    /// An answer that breaks the contract is a failure.
    pub(super) fn of(answer: Result<Result<abi::Success, abi::Failure>, Stopped>) -> Self {
        let result = match answer {
            Ok(result) => result,
            Err(stopped) => return Self::Stopped(stopped),
        };
        let given = result.as_ref().map_or_else(|failure| &failure.options, |success| &success.options);
        if let Err(error) = convert::options::<ResultOptions>(given.as_deref()) {
            return Self::retried_failure(error.to_string());
        }
        match result {
            Ok(success) if success.memo.as_ref().is_some_and(|memo| memo.len() > MAX_MEMO_BYTES) => {
                Self::retried_failure(format!("the memo is larger than {MAX_MEMO_BYTES} bytes"))
            }
            Ok(success) => Self::Succeeded(success),
            Err(failure) => Self::Failed(failure),
        }
    }

    /// The panic's own message is in the log.
    pub fn host_panic() -> Self {
        Self::retried_failure("the host has panicked in this reconcile, which is a bug of its own".into())
    }

    fn retried_failure(message: String) -> Self {
        Self::Failed(abi::Failure { message, terminal: false, within_ms: None, options: None })
    }

    pub fn failure(&self) -> Option<String> {
        self.classified_failure().map(|(_, message)| message)
    }

    pub(super) fn classified_failure(&self) -> Option<(FailureKind, String)> {
        match self {
            // As with a simulated write, a dry run has no reason to think that the request would fail.
            Self::Succeeded(_) | Self::Stopped(Stopped::Withheld(_)) => None,
            Self::Failed(failure) => {
                let kind = if failure.terminal { FailureKind::Terminal } else { FailureKind::Retried };
                Some((kind, shorten(&failure.message).into()))
            }
            Self::Stopped(stopped) => {
                let kind = if stopped.may_be_blameless() { FailureKind::Stopped } else { FailureKind::Trapped };
                Some((kind, stopped.to_string()))
            }
        }
    }

    pub fn for_metrics(&self) -> ReconcileResult {
        match self {
            Self::Succeeded(success) if success.again_in_ms.is_some() => ReconcileResult::RequeueAfter,
            Self::Succeeded(_) => ReconcileResult::Success,
            Self::Failed(failure) if failure.terminal => ReconcileResult::TerminalError,
            Self::Failed(_) => ReconcileResult::Error,
            Self::Stopped(_) => ReconcileResult::Stopped,
        }
    }
}
