package controllerruntime

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"wasmfleet.dev/sdk"
)

// These are the host's own bounds for retries.
const (
	firstBackoff      = 5 * time.Millisecond
	defaultMaxBackoff = 5 * time.Minute
)

// Controller takes the place of SetupWithManager. Only For and Reconciler are needed.
type Controller struct {
	// For is an empty object of the primary kind. An unstructured or metadata-only one needs its kind set.
	For        client.Object
	Reconciler reconcile.Reconciler

	// Name is the kind in lower case by default.
	Name string
	// Namespaces is all of them if it is empty.
	Namespaces []string
	// Selector takes the place of a label predicate, and has the syntax of `kubectl -l`.
	Selector string
	// Finalizers keep an object that holds one getting reconciles when it no longer matches Selector.
	Finalizers []string
	// WakeOn takes the place of an update predicate: only changes at these JSON pointers of the primary object trigger
	// a reconcile. GenerationChangedPredicate is /metadata/generation. Creation and deletion always trigger one.
	WakeOn []string
	// QuietWrites keeps the Reconciler's own creates and updates from triggering it, if it succeeds. Leave it off for
	// one that returns after a write and counts on the event to go on.
	QuietWrites bool
	// MaxBackoff is the longest wait before a retry. The default is five minutes.
	MaxBackoff time.Duration
	// EventSource is the component that its Events name. The default is the name that the Manager's recorders were
	// given, or Name if they were given several.
	EventSource string
	// DiscardGoroutines lets a reconcile succeed while goroutines that it started are unfinished. They never run again.
	// It is for libraries that start helpers which nothing depends on.
	DiscardGoroutines bool
}

// unread stands for the primary object, which the Reconciler gets for itself.
type unread struct{}

func (m *Manager) adapt(c Controller) (sdk.AnyController, error) {
	if c.For == nil || c.Reconciler == nil {
		return nil, fmt.Errorf("the controller %q needs both For and Reconciler", c.Name)
	}
	gvk, err := apiutil.GVKForObject(c.For, m.cluster.scheme)
	if err != nil {
		return nil, fmt.Errorf("cannot tell the kind of For, a %T; add it to the scheme: %w", c.For, err)
	}
	primary := sdk.NewAPI[unread](gvk.ToAPIVersionAndKind())
	if c.WakeOn != nil {
		primary = primary.WakeOn(c.WakeOn...)
	}
	if c.EventSource == "" && len(m.recorderNames) == 1 {
		c.EventSource = m.recorderNames[0]
	}
	c.Name = cmp.Or(c.Name, strings.ToLower(gvk.Kind))
	return sdk.Controller[unread]{
		Name:        c.Name,
		For:         primary,
		Namespaces:  c.Namespaces,
		Selector:    c.Selector,
		Finalizers:  c.Finalizers,
		SeesDeleted: true,
		MaxBackoff:  c.MaxBackoff,
		EventSource: c.EventSource,
		Reconcile:   func(request sdk.Request[unread]) (sdk.Next, error) { return m.reconcile(c, gvk, request) },
	}, nil
}

func (m *Manager) reconcile(c Controller, gvk schema.GroupVersionKind, request sdk.Request[unread]) (sdk.Next, error) {
	key := client.ObjectKey{Namespace: request.Namespace, Name: request.Name}
	m.cluster.begin(objectID{gvk.GroupKind(), key}, c.QuietWrites)

	goroutines := countGoroutines()
	ctx := log.IntoContext(context.Background(), m.logger)
	result, err := c.Reconciler.Reconcile(ctx, reconcile.Request{NamespacedName: key})
	if errors.Is(err, reconcile.TerminalError(nil)) {
		err = sdk.Terminal(err)
	}
	if !c.DiscardGoroutines {
		if unfinished := checkGoroutines(goroutines); unfinished != nil {
			err = errors.Join(err, unfinished)
		}
	}
	if err != nil {
		return sdk.Next{}, err
	}
	return nextAfter(result, request.Memo, cmp.Or(c.MaxBackoff, defaultMaxBackoff)), nil
}

// nextAfter backs off for Requeue as controller-runtime does. The memo holds the last wait.
func nextAfter(result reconcile.Result, memo json.RawMessage, maxBackoff time.Duration) sdk.Next {
	//lint:ignore SA1019 Reconcilers still return it.
	if result.RequeueAfter > 0 || !result.Requeue {
		return sdk.Next{After: result.RequeueAfter}
	}
	wait := firstBackoff
	var last time.Duration
	if json.Unmarshal(memo, &last) == nil {
		wait = max(wait, min(2*last, maxBackoff))
	}
	return sdk.Next{After: wait, Memo: wait}
}
