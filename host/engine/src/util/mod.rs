//! Small parts that know nothing of Modules.

pub mod clock;
pub mod diff;
pub mod failpoint;
pub mod gzip;
pub mod http;
pub mod key;
pub mod mask;
pub mod random;
pub mod rate;
pub mod text;
pub mod url;
