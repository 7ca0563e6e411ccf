//! The words in which a placement, or its share on one member, is summed up.

use serde::{Serialize, Serializer};

/// The gravest is last, so the state of a whole is the greatest of its parts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    #[default]
    Available,
    /// Its turn has not come.
    Waiting,
    RollingOut,
    /// A gate, an approval, a pause, a rollback or a mistake keeps it as it is.
    Held,
    Drifted,
    /// The member sends no heartbeat, so its last report may no longer be true.
    Silent,
    Failed,
}

impl State {
    pub const ALL: [Self; 7] =
        [Self::Available, Self::RollingOut, Self::Waiting, Self::Drifted, Self::Held, Self::Failed, Self::Silent];

    pub fn word(self) -> &'static str {
        match self {
            Self::Available => "available",
            Self::Waiting => "waiting",
            Self::RollingOut => "rolling out",
            Self::Held => "held",
            Self::Drifted => "drifted",
            Self::Silent => "silent",
            Self::Failed => "failed",
        }
    }
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.word())
    }
}
