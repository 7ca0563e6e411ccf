//! Checks of the repository that need no cluster. See docs/reference/compatibility.md.
//!
//! The library part finds each release's golden files, which the end-to-end suite reads too.

pub mod releases;

#[cfg(test)]
mod claims;
#[cfg(test)]
mod commands;
#[cfg(test)]
mod layers;
#[cfg(test)]
mod links;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod schemas;
#[cfg(test)]
mod wit;
