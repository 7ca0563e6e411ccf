use std::fmt;
use std::time::Duration;

pub use crate::host::types::Error as HostError;

/// What the SDK's calls and a controller's reconciles return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call or a reconcile failed. Returned from a reconcile, it has the key retried with backoff.
///
/// An error never means "there are no objects", so never delete anything because of one.
#[derive(Clone, Debug)]
pub struct Error {
    message: String,
    from_host: Option<Box<HostError>>,
    pub(crate) terminal: bool,
    pub(crate) within: Option<Duration>,
}

impl Error {
    /// An error of the guest's own.
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), from_host: None, terminal: false, within: None }
    }

    /// Fails with the first of `errors`, if there is any, and counts the others in its message.
    pub fn gather(errors: impl IntoIterator<Item = Self>) -> Result<()> {
        let mut errors = errors.into_iter();
        match (errors.next(), errors.count()) {
            (None, _) => Ok(()),
            (Some(first), 0) => Err(first),
            (Some(first), more) => Err(Self { message: format!("{} (and {more} more)", first.message), ..first }),
        }
    }

    /// Asks for no retry until something that the reconcile read changes.
    pub fn terminal(self) -> Self {
        Self { terminal: true, ..self }
    }

    /// Whether it was marked [`Self::terminal`].
    pub fn is_terminal(&self) -> bool {
        self.terminal
    }

    /// Asks for the retry to come within this long, however long the backoff has grown.
    pub fn retry_within(self, longest: Duration) -> Self {
        Self { within: Some(longest), ..self }
    }

    /// The host's error, if this came from a call to the host.
    pub fn from_host(&self) -> Option<&HostError> {
        self.from_host.as_deref()
    }

    /// The HTTP status, if the API server gave this answer.
    pub fn code(&self) -> Option<u16> {
        match self.from_host() {
            Some(HostError::Api(refusal)) => Some(refusal.code),
            _ => None,
        }
    }

    /// Whether the object changed since it was read, or exists already. The next reconcile will see that.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether a write was aimed at an object that does not exist.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether a policy denied it, or failed to give a verdict.
    pub fn is_from_policy(&self) -> bool {
        matches!(self.from_host(), Some(HostError::Refused(_) | HostError::PolicyFailed(_)))
    }

    /// Whether a fresh discovery shows that the cluster does not serve the kind.
    pub fn is_unknown_kind(&self) -> bool {
        matches!(self.from_host(), Some(HostError::UnknownKind(_)))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<HostError> for Error {
    fn from(error: HostError) -> Self {
        use HostError::*;
        let message = match &error {
            Api(refusal) => &refusal.message,
            Denied(text) | Refused(text) | PolicyFailed(text) | UnknownKind(text) | NotSynced(text) => text,
            BadConnection(text) | Unreachable(text) | Invalid(text) | Other(text) => text,
        };
        Self { from_host: Some(Box::new(error.clone())), ..Self::new(message) }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::new(error)
    }
}

/// Says which step failed.
pub trait Context<T> {
    /// Puts `step` before the error's message, and keeps all else about it.
    fn context(self, step: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context(self, step: impl fmt::Display) -> Result<T> {
        self.map_err(Into::into).map_err(|error| Error { message: format!("{step}: {}", error.message), ..error })
    }
}
