package sdk

import (
	"errors"
	"slices"
	"time"

	"wasmfleet.dev/sdk/internal/host"
)

// Why a call failed, for errors.Is. No error means that there are no objects, so never delete anything because of one.
var (
	// ErrNotFound is a 404, such as for a patch of an object that does not exist.
	ErrNotFound = errors.New("not found")
	// ErrConflict is a 409: the object has changed since it was read, or exists already. The next reconcile will see that.
	ErrConflict = errors.New("conflict")
	// ErrDenied is for a call that is not wholly inside the Module's grant.
	ErrDenied = errors.New("denied")
	// ErrRefused means that a policy said no.
	ErrRefused = errors.New("refused by a policy")
	// ErrPolicyFailed means that an attached policy is not running, or gave no verdict.
	ErrPolicyFailed = errors.New("a policy failed")
	// ErrUnknownKind means that the cluster does not serve the kind. The key is enqueued when it does.
	ErrUnknownKind = errors.New("unknown kind")
	// ErrNotSynced means that the kind's cache is not filled, or its watch is broken. The key is enqueued when that ends.
	ErrNotSynced = errors.New("not synced")
	// ErrBadConnection means that a kubeconfig, Secret or endpoint does not describe a usable connection.
	ErrBadConnection = errors.New("bad connection")
	// ErrUnreachable means that no answer came. A write may have happened all the same.
	ErrUnreachable = errors.New("unreachable")
	// ErrInvalid is for an argument that is malformed or past a limit. The same call will fail again.
	ErrInvalid = errors.New("invalid")
	// ErrNoHost is the answer to every call in a native build, such as a unit test.
	ErrNoHost = host.ErrNoHost
)

// StatusError is the API server's refusal, for errors.As.
type StatusError struct {
	// Code is the HTTP status.
	Code int
	// Reason is such as AlreadyExists.
	Reason  string
	Message string
	// Details is the Status's details as JSON, if it has any.
	Details []byte
}

func (e *StatusError) Error() string { return e.Message }

// Is matches [ErrNotFound] and [ErrConflict].
func (e *StatusError) Is(target error) bool {
	return target == ErrNotFound && e.Code == 404 || target == ErrConflict && e.Code == 409
}

type callError struct {
	message string
	class   error
}

func (e *callError) Error() string { return e.message }
func (e *callError) Unwrap() error { return e.class }

var classes = [host.Other + 1]error{
	host.Denied:        ErrDenied,
	host.Refused:       ErrRefused,
	host.PolicyFailed:  ErrPolicyFailed,
	host.UnknownKind:   ErrUnknownKind,
	host.NotSynced:     ErrNotSynced,
	host.BadConnection: ErrBadConnection,
	host.Unreachable:   ErrUnreachable,
	host.Invalid:       ErrInvalid,
}

func fromHost(err error) error {
	e, ok := errors.AsType[*host.Error](err)
	switch {
	case !ok:
		return err
	case e.Case == host.API:
		return &StatusError{Code: e.Code, Reason: e.Reason, Message: e.Message, Details: []byte(e.Details)}
	}
	return &callError{e.Message, classes[e.Case]}
}

// marked tells the host how to retry.
type marked struct {
	error
	terminal bool
	within   time.Duration
}

func (e *marked) Unwrap() error { return e.error }

// Terminal asks for no retry until something that the reconcile read changes. It returns nil for nil.
func Terminal(err error) error {
	if err == nil {
		return nil
	}
	return &marked{error: err, terminal: true}
}

// IsTerminal reports whether err is or wraps a [Terminal] one. Joined errors must all be, or a retry would be lost.
func IsTerminal(err error) bool {
	switch e := err.(type) {
	case *marked:
		return e.terminal || IsTerminal(e.error)
	case interface{ Unwrap() error }:
		return IsTerminal(e.Unwrap())
	case interface{ Unwrap() []error }:
		parts := e.Unwrap()
		return len(parts) > 0 && !slices.ContainsFunc(parts, func(part error) bool { return !IsTerminal(part) })
	}
	return false
}

// RetryWithin asks for the retry to come within this long, however far the backoff has grown. It returns nil for nil.
func RetryWithin(err error, longest time.Duration) error {
	if err == nil {
		return nil
	}
	return &marked{error: err, within: max(longest, time.Millisecond)}
}

// soonestRetry is zero if nothing in err asks for one.
func soonestRetry(err error) (soonest time.Duration) {
	if e, ok := err.(*marked); ok {
		soonest = e.within
	}
	parts := []error{errors.Unwrap(err)}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		parts = joined.Unwrap()
	}
	for _, part := range parts {
		if part == nil {
			continue
		}
		if within := soonestRetry(part); within > 0 && (soonest == 0 || within < soonest) {
			soonest = within
		}
	}
	return soonest
}

func failure(err error) host.Outcome {
	return host.Outcome{Err: err, Terminal: IsTerminal(err), WaitMs: milliseconds(soonestRetry(err))}
}
