package sdk

import "time"

// The points that the fleet's modules open.
const (
	// PointFleetClusters has a placement's members: a slice of [Member], which can only be narrowed. The context is a
	// [Placing].
	PointFleetClusters = "fleet/clusters"
	// PointFleetManifests has what a placement sends to one member: a slice of manifests, which can be edited or left
	// out. The context is a [Placing].
	PointFleetManifests = "fleet/manifests"
	// PointFleetScores has the members that PickN chooses among: a slice of [Candidate], whose scores can be changed.
	// The context is a [Placing].
	PointFleetScores = "fleet/scores"
	// PointFleetHealth has, on a member, each applied object but Secrets: a [LiveObject]. The context is an [Applying].
	PointFleetHealth = "fleet/health"
	// PointFleetGate comes before a rollout changes a member. The object is a [Gate], and the context a [Gating].
	PointFleetGate = "fleet/gate"
)

// Member is a MemberCluster's name and labels.
type Member struct {
	Name   string            `json:"name"`
	Labels map[string]string `json:"labels"`
}

// Placing is the placement that is being delivered.
type Placing struct {
	Placement Placement `json:"placement"`
	// CurrentTargets are the members that it has gone to so far.
	CurrentTargets []string `json:"currentTargets"`
	// Cluster is the member that the manifests are for, at [PointFleetManifests].
	Cluster *Member `json:"cluster"`
}

// Placement is a ClusterResourcePlacement without its status.
type Placement struct {
	Metadata ObjectMeta `json:"metadata"`
	Spec     Object     `json:"spec"`
}

// Candidate is a member that could be picked.
type Candidate struct {
	Name   string            `json:"name"`
	Labels map[string]string `json:"labels"`
	// Properties have the names that a property selector uses.
	Properties map[string]string `json:"properties"`
	// Score is what the placement's preferences and the earlier policies have given it. Higher is better.
	Score int32 `json:"score"`
}

// HealthState is what a rollout makes of an object.
type HealthState string

// A rollout goes on, waits or fails. With no rule for the kind, it waits for unavailablePeriodSeconds.
const (
	HealthAvailable HealthState = "Available"
	HealthNotYet    HealthState = "NotYet"
	HealthFailed    HealthState = "Failed"
	HealthUnknown   HealthState = "Unknown"
)

// Health is how an object is doing.
type Health struct {
	State  HealthState `json:"state"`
	Reason string      `json:"reason"`
}

// LiveObject is an object as the member has it.
type LiveObject struct {
	APIVersion string     `json:"apiVersion"`
	Kind       string     `json:"kind"`
	Metadata   ObjectMeta `json:"metadata"`
	Spec       Object     `json:"spec"`
	Status     Object     `json:"status"`
	// Health is what the built-in rules and the earlier policies make of it.
	Health Health `json:"health"`
}

// WithHealth is the verdict that gives the object this state.
func (o LiveObject) WithHealth(state HealthState, reason string) Verdict {
	o.Health = Health{state, reason}
	return Change(o)
}

// Applying is where an object is applied.
type Applying struct {
	// Cluster is the member's name.
	Cluster string `json:"cluster"`
}

// Gate is a member that is about to change. It does, unless there are holds or failures.
type Gate struct {
	Cluster Member `json:"cluster"`
	// OldSnapshot names the resource snapshot that it has, and is empty if it is new to the placement.
	OldSnapshot string `json:"oldSnapshot"`
	// NewSnapshot is the one that it is to get. It is the same if only overrides change.
	NewSnapshot string `json:"newSnapshot"`
	// Done are the members on which the change is available.
	Done []Done `json:"done"`
	// Holds and Failures are those of the earlier policies.
	Holds    []Hold   `json:"holds"`
	Failures []string `json:"failures"`
}

// Hold is the verdict that keeps the member waiting. The policies are asked again at that time, if not before.
func (g Gate) Hold(until time.Time, reason string) Verdict {
	g.Holds = append(g.Holds, Hold{until, reason})
	return Change(g)
}

// Fail is the verdict that fails the whole rollout.
func (g Gate) Fail(reason string) Verdict {
	g.Failures = append(g.Failures, reason)
	return Change(g)
}

// Done is a member that has the change, and since when that is available there.
type Done struct {
	Name  string    `json:"name"`
	Since time.Time `json:"since"`
}

// Hold is why a member waits, and when to ask again.
type Hold struct {
	Until  time.Time `json:"until"`
	Reason string    `json:"reason"`
}

// Gating is the rollout that asks.
type Gating struct {
	Placement Placement `json:"placement"`
	// Run names the staged update run, and is empty for a rolling update.
	Run string `json:"run"`
	// Now is the hub's time. A test case can set it.
	Now time.Time `json:"now"`
}
