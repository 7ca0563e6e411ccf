use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Deserializer};

use crate::Time;
use crate::host::system;

/// The host's time in whole seconds, as objects store it. The standard library has no clock in a guest.
pub fn now() -> Time {
    time((system::now() / 1000).cast_signed())
}

/// The host's time in milliseconds, for timers.
pub fn now_precisely() -> Timestamp {
    Timestamp::from_millisecond(system::now().cast_signed()).unwrap_or(Timestamp::MAX)
}

pub(crate) fn time(seconds: i64) -> Time {
    Time(Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX))
}

/// Random bytes from the host.
pub fn random<const N: usize>() -> [u8; N] {
    system::random(N as u32).try_into().expect("the host gives as many bytes as asked for")
}

/// A duration above zero for a module's config, written like `40s` or `1m30s`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Period(pub Duration);

impl Period {
    /// A period of whole seconds, for default values.
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let given = serde_json::Value::deserialize(deserializer)?;
        let period = given.as_str().and_then(wasmfleet_units::duration).filter(|period| !period.is_zero());
        period
            .map(Self)
            .ok_or_else(|| serde::de::Error::custom(format!("{given} is not a duration above zero, such as 40s")))
    }
}
