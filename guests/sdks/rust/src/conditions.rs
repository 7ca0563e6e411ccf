//! Standard conditions, whose `lastTransitionTime` moves only with their status.

use crate::{Condition, ObjectMeta, Time};

/// A condition's `status`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the names are Kubernetes' own")]
pub enum Status {
    True,
    False,
    Unknown,
}

impl Status {
    /// Anything but `True` and `False` is unknown.
    pub fn of(condition: &Condition) -> Self {
        match condition.status.as_str() {
            "True" => Self::True,
            "False" => Self::False,
            _ => Self::Unknown,
        }
    }
}

impl From<bool> for Status {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

/// The most that the API server takes.
const MAX_MESSAGE_BYTES: usize = 32768;

/// The time and the generation that a reconcile's conditions carry.
#[derive(Clone, Debug)]
pub struct Stamp {
    /// The time of any transition.
    pub now: Time,
    /// The `observedGeneration`.
    pub generation: Option<i64>,
}

impl Stamp {
    /// For conditions on `object`, now.
    pub fn of(object: &ObjectMeta) -> Self {
        Self { now: crate::now(), generation: object.generation }
    }

    /// For tests: a generation, at so many seconds since the Unix epoch.
    pub fn at(seconds: i64, generation: i64) -> Self {
        Self { now: crate::system::time(seconds), generation: Some(generation) }
    }

    /// Adds or updates a condition, and returns whether it is new or its status changed.
    pub fn set(
        &self,
        conditions: &mut Vec<Condition>,
        name: &str,
        status: Status,
        reason: &str,
        message: &str,
    ) -> bool {
        let new = Condition {
            type_: name.into(),
            status: format!("{status:?}"),
            reason: reason.into(),
            message: message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].into(),
            observed_generation: self.generation.filter(|generation| *generation != 0),
            last_transition_time: self.now.clone(),
        };
        match conditions.iter_mut().find(|old| old.type_ == name) {
            Some(old) if old.status == new.status => {
                *old = Condition { last_transition_time: old.last_transition_time.clone(), ..new };
                return false;
            }
            Some(old) => *old = new,
            None => conditions.push(new),
        }
        true
    }
}

/// The condition of that type.
pub fn find<'a>(conditions: &'a [Condition], name: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == name)
}

/// The status of the condition of that type, if there is one.
pub fn status(conditions: &[Condition], name: &str) -> Option<Status> {
    find(conditions, name).map(Status::of)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let mut conditions = vec![];
        assert!(Stamp::at(1, 1).set(&mut conditions, "Ready", Status::False, "A", ""));
        assert!(!Stamp::at(2, 2).set(&mut conditions, "Ready", Status::False, "B", "why"));
        let [ready] = conditions.as_slice() else { panic!("{conditions:?}") };
        assert_eq!(
            (ready.last_transition_time.0.as_second(), ready.observed_generation, &*ready.reason),
            (1, Some(2), "B")
        );
        assert!(Stamp::at(3, 2).set(&mut conditions, "Ready", Status::True, "C", ""));
        assert_eq!(conditions[0].last_transition_time.0.as_second(), 3);
    }
}
