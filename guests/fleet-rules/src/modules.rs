//! Modules that the hub places on its members. A Module of its own applies them there, so that the applier of all else
//! can be swapped, and repaired if the swap breaks it.

use crate::{Kind, ResourceId};

const API_VERSION: &str = "wasmfleet.dev/v1alpha1";
pub const MODULES: Kind = Kind::new(API_VERSION, "Module", "modules");
pub const CODE_CHUNKS: Kind = Kind::new(API_VERSION, "CodeChunk", "codechunks");
/// The Module that applies them, and its builtin.
pub const INSTALLER: &str = "fleet-installer";
/// It has the Works of the ClusterResourceEnvelopes whose names begin like this.
pub const ENVELOPE_PREFIX: &str = "wasmfleet-module-";
/// In a placed Module, this stands for the member's name.
pub const MEMBER_VARIABLE: &str = "${MEMBER-CLUSTER-NAME}";
/// The message of a member without the installer has these words.
pub const REFUSAL_WORDS: &str = "takes no Modules";

pub fn is_module(id: &ResourceId) -> bool {
    id.group_kind() == (MODULES.group(), MODULES.name)
}

pub fn is_code(id: &ResourceId) -> bool {
    id.group_kind() == (CODE_CHUNKS.group(), CODE_CHUNKS.name)
}
