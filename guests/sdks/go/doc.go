// Package sdk is for writing wasmfleet guests in Go.
//
// A guest is a function from its config to a [Module], handed to [Export] in an init function. Each [Controller]
// names a primary kind and nothing else: whatever a reconcile reads through an [API] triggers another when it changes.
// A [Policy] answers [Allow], [Deny] or [Change].
//
// An object is any type that encoding/json can read and write: your own struct, one from k8s.io/api, or an [Object].
//
// Every call runs in a fresh instance, so variables keep nothing between reconciles. log/slog and log write to the
// host's log. The clock and the random generators are the host's. A panic is logged with its place, and fails the
// reconcile.
//
// The package builds on any platform, but outside the host its calls fail with [ErrNoHost]. Keep each decision in a
// pure function, and test that with `go test`.
package sdk
