//! The process's limit on open files. Over HTTP/1.1, each watch takes one.

use std::io;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::Error;

const EXHAUSTED: &str = "this process has run out of open files";

/// Raises the soft limit to the hard one, as Go's runtime does. A Pod's soft limit is often 1,024.
pub fn raise_open_file_limit() -> io::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

pub(crate) fn is_out_of_open_files(error: &Error) -> bool {
    error.to_string().starts_with(EXHAUSTED)
}

/// Puts the true cause in the place of a failure to dial, to look up a name or to read a credential.
pub(super) fn explain(error: Error, cluster: &str) -> Error {
    // A name lookup reports only that it failed, so we also try to open something.
    let is_exhausted = error.to_string().contains(&io::Error::from(Errno::MFILE).to_string())
        || std::fs::File::open("/dev/null").is_err_and(|error| Errno::from_io_error(&error) == Some(Errno::MFILE));
    if !is_exhausted {
        return error;
    }
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Error::Unreachable(format!("{EXHAUSTED}, so it cannot connect to {cluster}; raise its hard limit from {limit}"))
}
