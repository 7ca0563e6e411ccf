//! Write wasmfleet guests in Rust.
//!
//! A guest is a function from its config to a [`Module`], handed to [`export!`]. Each [`Controller`] names a primary
//! kind and nothing else: whatever a reconcile reads through an [`Api`] triggers another when it changes.
//!
//! ```
//! use wasmfleet_sdk::k8s_openapi::api::core::v1::Namespace;
//! use wasmfleet_sdk::{Controller, Module, Next, NoConfig, Permission, Result, log};
//!
//! fn module(_: &NoConfig) -> Result<Module<'_>> {
//!     let greeter = Controller::new("greeter", |namespace: Namespace| {
//!         log::info(format!("hello, {}", namespace.metadata.name.unwrap_or_default()));
//!         Ok(Next::wait())
//!     });
//!     Ok(Module::new().controller(greeter).permit(Permission::to::<Namespace>(&["list"])))
//! }
//! wasmfleet_sdk::export!(module);
//! ```
//!
//! A [`Policy`] answers allow, deny or change. One with no settings is a single function: see [`export_policy!`].
//!
//! Calls to the host only work inside it. Keep each decision in a pure function, and test that natively.
#![warn(missing_docs)]

mod api;
mod attachment;
mod cluster;
pub mod conditions;
mod controller;
mod decode;
mod error;
mod export;
mod finalizers;
pub mod http;
mod module;
pub mod owners;
mod permission;
pub mod points;
mod policy;
mod quantity;
mod report;
mod resource;
mod selector;
mod system;
mod write;

pub use api::Api;
pub use attachment::Attachment;
pub use cluster::{ApiResource, Cluster, Discovery, EndpointOptions, SecretKey};
pub use controller::{Controller, Next, Request};
pub use error::{Context, Error, HostError, Result};
#[doc(hidden)]
pub use export::glue;
pub use k8s_openapi;
pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, OwnerReference, Time};
pub use module::{Module, NoConfig};
pub use permission::{Connection, Permission};
pub use policy::{Policy, Review, Verdict};
pub use quantity::Quantity;
pub use report::{Metric, log};
pub use resource::{MetaExt, Metadata, Resource, View};
pub use selector::Selector;
pub use system::{Period, now, now_precisely, random};
pub use write::{Write, submit, submit_stored};

/// The WIT's own functions and types, for whatever the SDK does not wrap.
#[allow(missing_docs, unsafe_code, reason = "generated")]
pub mod bindings {
    wit_bindgen::generate!({
        path: "wit",
        world: "controller-and-policy",
        pub_export_macro: true,
        export_macro_name: "export_guest",
        additional_derives: [PartialEq],
    });
}

#[allow(unsafe_code, reason = "generated")]
mod http_bindings {
    wit_bindgen::generate!({ path: "wit/http", world: "client", generate_all });
}

use bindings::wasmfleet::guest as host;

/// Growing a memory costs the host two system calls, which a small reconcile saves by using the linker's initial heap.
/// This is a later version of Rust's own allocator, which does. A later standard library may use that heap itself, and
/// two must not.
#[cfg(all(feature = "allocator", target_arch = "wasm32", target_os = "unknown"))]
#[rustversion::before(1.97)]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;
