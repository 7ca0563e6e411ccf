//! Where the host meets native code that Rust cannot check. The project's only `unsafe` is in this module.

pub(crate) mod allocator;
pub(crate) mod code_cache;
