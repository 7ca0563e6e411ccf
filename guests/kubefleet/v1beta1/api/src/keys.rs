//! Finalizers, labels and annotations.

// On a placement.
pub const PLACEMENT_FINALIZER: &str = "kubernetes-fleet.io/crp-cleanup";
pub const SCHEDULER_FINALIZER: &str = "kubernetes-fleet.io/scheduler-cleanup";
/// New members count against `maxUnavailable`, so that they do not all get a first snapshot at once.
pub const PACE_NEW_MEMBERS: &str = "wasmfleet.dev/pace-new-members";

// On a placement or a run.
pub const ON_FAILURE: &str = "wasmfleet.dev/on-failure";
pub const PROGRESS_DEADLINE: &str = "wasmfleet.dev/progress-deadline";

// On snapshots, bindings and Works.
pub const PLACEMENT: &str = "kubernetes-fleet.io/parent-CRP";

// On snapshots of both kinds.
pub const IS_LATEST: &str = "kubernetes-fleet.io/is-latest-snapshot";
/// The history limit when the snapshot was cut, so that an interrupted cut is still pruned to it.
pub const HISTORY_LIMIT: &str = "wasmfleet.dev/history-limit";

// On a policy snapshot.
pub const POLICY_INDEX: &str = "kubernetes-fleet.io/policy-index";
pub const PLACEMENT_GENERATION: &str = "kubernetes-fleet.io/CRP-generation";
pub const NUMBER_OF_CLUSTERS: &str = "kubernetes-fleet.io/number-of-clusters";
/// Says which names of the placement match nothing. While it is there, the scheduler drops no member.
pub const MISTAKES: &str = "wasmfleet.dev/mistakes";

// On a resource snapshot.
pub const RESOURCE_INDEX: &str = "kubernetes-fleet.io/resource-index";
pub const RESOURCE_HASH: &str = "kubernetes-fleet.io/resource-hash";
pub const NUMBER_OF_PARTS: &str = "kubernetes-fleet.io/number-of-resource-snapshots";
pub const NUMBER_OF_ENVELOPES: &str = "kubernetes-fleet.io/number-of-enveloped-object";
pub const SUBINDEX: &str = "kubernetes-fleet.io/subindex-of-resource-snapshot";
pub const DETECTION_TIME: &str = "kubernetes-fleet.io/next-resource-snapshot-candidate-detection-time";
/// When it last became available on every member.
pub const AVAILABLE_AT: &str = "wasmfleet.dev/available-at";
/// The override snapshots that the members had with it then.
pub const AVAILABLE_WITH: &str = "wasmfleet.dev/available-with";
/// Why its rollout has failed.
pub const FAILURE: &str = "wasmfleet.dev/failure";
/// The index of the snapshot that the members get in its place.
pub const RETURNS_TO: &str = "wasmfleet.dev/returns-to";
/// While any of a placement's snapshots has this, no member changes.
pub const PAUSED: &str = "wasmfleet.dev/paused";

// On an override, and on its snapshots.
pub const OVERRIDE_FINALIZER: &str = "kubernetes-fleet.io/override-cleanup";
pub const OVERRIDE: &str = "kubernetes-fleet.io/parent-resource-override";
pub const OVERRIDE_INDEX: &str = "kubernetes-fleet.io/override-index";

// On a run, and on its approval requests.
pub const RUN_FINALIZER: &str = "kubernetes-fleet.io/stagedupdaterun-finalizer";
pub const RUN: &str = "kubernetes-fleet.io/targetUpdateRun";
pub const RUN_STAGE: &str = "kubernetes-fleet.io/targetUpdatingStage";
pub const TASK_TYPE: &str = "kubernetes-fleet.io/taskType";
pub const IS_LATEST_APPROVAL: &str = "kubernetes-fleet.io/isLatestUpdateRunApproval";

// On an eviction.
/// Its own uid and that of the binding that it is about to delete, so that it never takes that one's successor.
pub const EVICTING: &str = "wasmfleet.dev/evicting";

// On a binding.
pub const BINDING_FINALIZER: &str = "kubernetes-fleet.io/scheduler-crb-cleanup";
pub const WORK_FINALIZER: &str = "kubernetes-fleet.io/work-cleanup";
pub const PREVIOUS_STATE: &str = "kubernetes-fleet.io/previous-binding-state";
/// The member keeps the objects when the binding goes. On a placement, it stands in for a lost `deleteStrategy`.
pub const ABANDON: &str = "wasmfleet.dev/abandon";

// On a Work.
pub const BINDING: &str = "kubernetes-fleet.io/parent-resource-binding";
pub const PLACEMENT_NAMESPACE: &str = "kubernetes-fleet.io/parent-placement-namespace";
pub const SNAPSHOT_INDEX: &str = "kubernetes-fleet.io/parent-resource-snapshot-index";
pub const SNAPSHOT_NAME: &str = "kubernetes-fleet.io/parent-resource-snapshot-name";
pub const CLUSTER_OVERRIDES_HASH: &str = "kubernetes-fleet.io/parent-cluster-resource-override-snapshot-hash";
pub const OVERRIDES_HASH: &str = "kubernetes-fleet.io/parent-resource-override-snapshot-hash";
pub const ENVELOPE_KIND: &str = "kubernetes-fleet.io/envelope-work";
pub const ENVELOPE_NAME: &str = "kubernetes-fleet.io/envelope-name";
pub const ENVELOPE_NAMESPACE: &str = "kubernetes-fleet.io/envelope-namespace";
/// A fingerprint of the manifests, while policies are attached at `fleet/manifests`.
pub const SHAPED: &str = "wasmfleet.dev/shaped";
/// A fingerprint of what the member's labels have decided about its overrides.
pub const OVERRIDDEN: &str = "wasmfleet.dev/overridden";
