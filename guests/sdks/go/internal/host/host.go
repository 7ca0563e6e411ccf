// Package host is the WIT in plain Go types, so that the rest of the SDK builds on any platform.
// An empty string stands for an absent one.
package host

import "errors"

// ErrNoHost is the answer to every call in a native build.
var ErrNoHost = errors.New("this call needs the wasmfleet host: run it with `wasmfleet test`, and unit-test the decisions around it")

// ErrorCase is a case of the WIT's error, in its order.
type ErrorCase uint8

const (
	API ErrorCase = iota
	Denied
	Refused
	PolicyFailed
	UnknownKind
	NotSynced
	BadConnection
	Unreachable
	Invalid
	Other
)

type Error struct {
	Case                     ErrorCase
	Code                     int
	Reason, Message, Details string
}

func (e *Error) Error() string { return e.Message }

type Kind struct{ APIVersion, Kind string }

type SecretKey struct{ Namespace, Name, Key string }

type Endpoint struct {
	URL       string
	Token, CA SecretKey
	Options   string
}

// Cluster has at most one field set. With none it is the local one.
type Cluster struct {
	Name       *string
	Kubeconfig *SecretKey
	Endpoint   *Endpoint
}

// Mode is the WIT's, in its order.
type Mode uint8

const (
	Tracked Mode = iota
	Cached
	Live
)

type Query struct {
	Cluster   Cluster
	Kind      Kind
	Namespace string
	Fields    []string
	WakeOn    []string // Nil is absent, and empty is not.
	Mode      Mode
	Options   string
}

type Resource struct {
	Kind                  Kind
	Plural                string
	Namespaced, Preferred bool
	Verbs                 []string
}

type Discovery struct {
	Resources    []Resource
	FailedGroups []string
}

type Change uint8

const (
	Create Change = iota
	Replace
	Apply
	MergePatch
	StrategicPatch
	JSONPatch
	Delete
)

// Propagation is the WIT's, in its order.
type Propagation uint8

const (
	Background Propagation = iota
	Foreground
	Orphan
)

type Deletion struct {
	Propagation          Propagation
	UID, ResourceVersion string
}

type Operation struct {
	Cluster                                    Cluster
	Kind                                       Kind
	Namespace, Name, Subresource, FieldManager string
	Change                                     Change
	Body                                       string
	Force                                      bool
	Deletion                                   Deletion
	Fields                                     []string
	Options                                    string
}

type Written struct {
	Object  string
	Changed bool
	Err     error
}

// Level is the WIT's, in its order.
type Level uint8

const (
	LevelDebug Level = iota
	LevelInfo
	LevelWarn
	LevelError
)

type Field struct{ Key, Value string }

type Policy struct {
	Module, Name string
	Binding      bool
}

type Request struct{ Controller, Namespace, Name, Object, Config, Memo string }

// Outcome is a reconcile's success or its failure.
type Outcome struct {
	Err      error
	Terminal bool
	WaitMs   uint64 // Until the next reconcile or the retry. Zero is absent.
	Memo     string
}

type Question struct{ Policy, Point, Object, Context, Config string }

// Verdict allows unless it denies or has a change.
type Verdict struct {
	Denies         bool
	Reason, Change string
}

// Guest answers the host's calls.
type Guest interface {
	Describe(config string) (string, error)
	Reconcile(Request) Outcome
	Review(Question) (Verdict, error)
}

// Exported is set while the program's packages are initialized.
var Exported Guest
