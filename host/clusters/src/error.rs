use serde::Deserialize;
use serde_json::value::RawValue;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The cases are those of the WIT's `error`, which says what a guest may conclude from each.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.message)]
    Api(ApiError),
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    PolicyFailed(String),
    #[error("{0}")]
    UnknownKind(String),
    #[error("{0}")]
    NotSynced(String),
    #[error("{0}")]
    BadConnection(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Other(String),
}

impl Error {
    /// The HTTP status, if the API server gave this answer.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Api(error) => Some(error.code),
            _ => None,
        }
    }

    /// Whether this is about the state of a cluster or a policy, and not about what the caller asked for.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::NotSynced(_) | Self::BadConnection(_) | Self::PolicyFailed(_))
            || matches!(self.code(), Some(401 | 408 | 429 | 500..))
    }

    /// Names the place of the fault and not the text there, which may be a Secret's.
    pub(crate) fn malformed(what: &str, error: &serde_json::Error) -> Self {
        Self::Other(format!(
            "the API server sent a malformed {what} (line {}, column {})",
            error.line(),
            error.column()
        ))
    }
}

/// A Kubernetes `Status`.
#[derive(Clone, Debug, PartialEq)]
pub struct ApiError {
    pub code: u16,
    pub reason: String,
    pub message: String,
    pub details: Option<String>,
}

impl ApiError {
    /// An answer that is no `Status` comes from something in front of the server, and has no reason.
    pub(crate) fn parse(http_code: u16, body: &[u8]) -> Self {
        #[derive(Default, Deserialize)]
        struct Status {
            code: Option<u16>,
            reason: Option<String>,
            message: Option<String>,
            details: Option<Box<RawValue>>,
        }
        let status: Status = serde_json::from_slice(body).unwrap_or_default();
        let code = status.code.unwrap_or(http_code);
        Self {
            code,
            reason: status.reason.unwrap_or_default(),
            message: status.message.unwrap_or_else(|| format!("the server answered HTTP {code}")),
            details: status.details.map(|details| details.get().to_owned()),
        }
    }
}

/// An error and its causes on one line, without the repeats that come from errors which quote their source.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
