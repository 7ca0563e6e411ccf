package sdk

import (
	"encoding/json"
	"fmt"
	"time"

	"wasmfleet.dev/sdk/internal/document"
	"wasmfleet.dev/sdk/internal/host"
)

// Controller is a primary kind, and the function that reconciles one object of it.
type Controller[T any] struct {
	Name string
	// For is the primary kind, on the host's own cluster or a [NamedCluster]. If it is [API.In] a namespace, that is
	// one of Namespaces; if it has [API.WakeOn], only those changes enqueue a key.
	For API[T]
	// Reconcile moves the world one step towards what the object asks for. An error has the key retried with a
	// backoff. A reconcile can be stopped after any call, so each must be safe to start over.
	Reconcile func(Request[T]) (Next, error)

	// Namespaces is all of them if it is empty.
	Namespaces []string
	// Selector has the syntax of `kubectl -l`. An object that stops matching gets a last reconcile.
	Selector string
	// Finalizers keep an object that holds one getting reconciles when it no longer matches.
	Finalizers []string
	// SeesDeleted asks for a reconcile, with a nil Object, when one has gone. None comes for a deletion while no host
	// runs.
	SeesDeleted bool
	// MaxBackoff is the longest wait before a retry. The default is five minutes.
	MaxBackoff time.Duration
	// EventSource is the component that its Events name. The default is Name.
	EventSource string
	// MetricsAlias keeps the dashboards of an operator that the module replaces working.
	MetricsAlias MetricsAlias
}

// MetricsAlias has a controller's series also served as PREFIX_reconcile_total and so on, with this controller label.
type MetricsAlias struct {
	Prefix     string `json:"prefix"`
	Controller string `json:"controller"`
}

// Request is all that a reconcile is told.
type Request[T any] struct {
	Namespace, Name string
	// Object may be terminating. It is never nil unless the controller has SeesDeleted.
	Object *T
	// Memo is what the key's last successful reconcile left, or nil. A restart or a swap drops it.
	Memo json.RawMessage
}

// Next is what follows a reconcile that succeeded. The zero value waits until the object, or something read, changes.
type Next struct {
	// After, if above zero, asks for another reconcile after this long, or sooner if triggered.
	After time.Duration
	// Memo is a hint for the key's next reconcile: at most 64 KiB as JSON.
	Memo any
}

// AnyController is a [Controller] of any type.
type AnyController interface {
	name() string
	describe() (any, error)
	reconcile(host.Request) host.Outcome
}

func (c Controller[T]) name() string { return c.Name }

func (c Controller[T]) describe() (any, error) {
	primary := c.For.query
	switch {
	case c.Reconcile == nil || primary.Kind == host.Kind{}:
		return nil, fmt.Errorf("the controller %q needs both For and Reconcile", c.Name)
	case primary.Cluster.Kubeconfig != nil || primary.Cluster.Endpoint != nil:
		return nil, fmt.Errorf("the controller %q must be For the host's own cluster or a named one", c.Name)
	}
	namespaces, maxBackoff := c.Namespaces, ""
	if primary.Namespace != "" {
		namespaces = append([]string{primary.Namespace}, namespaces...)
	}
	if c.MaxBackoff > 0 {
		maxBackoff = fmt.Sprintf("%dms", milliseconds(c.MaxBackoff))
	}
	return struct {
		Name         string       `json:"name"`
		Primary      Kind         `json:"primary"`
		Cluster      *string      `json:"cluster,omitempty"`
		Namespaces   []string     `json:"namespaces,omitempty"`
		Selector     string       `json:"selector,omitempty"`
		WakeOn       []string     `json:"wakeOn,omitzero"`
		Finalizers   []string     `json:"finalizers,omitempty"`
		MaxBackoff   string       `json:"maxBackoff,omitempty"`
		EventSource  string       `json:"eventSource,omitempty"`
		MetricsAlias MetricsAlias `json:"metricsAlias,omitzero"`
	}{
		c.Name, c.For.Kind(), primary.Cluster.Name, namespaces, c.Selector, primary.WakeOn, c.Finalizers, maxBackoff,
		c.EventSource, c.MetricsAlias,
	}, nil
}

func (c Controller[T]) reconcile(given host.Request) (outcome host.Outcome) {
	// The primary object is always whole.
	object, err := c.For.Fields().load(given.Object)
	if err != nil {
		return failure(Terminal(err))
	}
	if object == nil && !c.SeesDeleted {
		return outcome
	}
	request := Request[T]{Namespace: given.Namespace, Name: given.Name, Object: object}
	if given.Memo != "" {
		request.Memo = json.RawMessage(given.Memo)
	}
	next, err := c.Reconcile(request)
	if err != nil {
		return failure(err)
	}
	if next.Memo != nil {
		if outcome.Memo, err = document.Encode(next.Memo); err != nil {
			return failure(fmt.Errorf("cannot write the memo: %w", err))
		}
	}
	// A nil pointer or a nil Request.Memo is no memo either.
	if outcome.Memo == "null" {
		outcome.Memo = ""
	}
	outcome.WaitMs = milliseconds(next.After)
	return outcome
}

// milliseconds rounds up, so that a short wait is not taken for none.
func milliseconds(d time.Duration) uint64 {
	if d <= 0 {
		return 0
	}
	return uint64((d-1)/time.Millisecond) + 1
}
