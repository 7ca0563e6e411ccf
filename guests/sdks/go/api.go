package sdk

import (
	"encoding/json"
	"fmt"
	"reflect"
	"weak"

	"wasmfleet.dev/sdk/internal/document"
	"wasmfleet.dev/sdk/internal/host"
	"wasmfleet.dev/sdk/internal/warm"
)

// Kind is a Kubernetes type.
type Kind struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
}

// API reads and writes one kind on one cluster, as objects of type T. It is a value: each method that returns an API
// leaves its receiver as it was.
type API[T any] struct {
	query                                    host.Query
	fieldSelector, subresource, fieldManager string
	dryRun, quiet, strict, unforced          bool
	metaField                                int
}

// NewAPI is for a kind on the host's own cluster, in no one namespace. Its reads are tracked: they come from the
// cache, and the key runs again when the answer would change.
func NewAPI[T any](apiVersion, kind string) API[T] {
	warm.Note[T]()
	return API[T]{query: host.Query{Kind: host.Kind{APIVersion: apiVersion, Kind: kind}}, metaField: metaFieldOf(reflect.TypeFor[T]())}
}

// Kind returns the kind that it is for.
func (a API[T]) Kind() Kind { return Kind(a.query.Kind) }

// In is for one namespace. A write of an object that names its own needs none.
func (a API[T]) In(namespace string) API[T] {
	a.query.Namespace = namespace
	return a
}

// On is for another cluster.
func (a API[T]) On(cluster Cluster) API[T] {
	a.query.Cluster = cluster.address
	return a
}

// Cached reads from the cache, and triggers no reconcile.
func (a API[T]) Cached() API[T] {
	a.query.Mode = host.Cached
	return a
}

// Live reads from the API server, and triggers no reconcile. Use it to confirm the cause of a deletion.
func (a API[T]) Live() API[T] {
	a.query.Mode = host.Live
	return a
}

// LiveWhere is [API.Live], for lists of the objects that match a field selector such as metadata.name=web.
func (a API[T]) LiveWhere(fieldSelector string) API[T] {
	a.fieldSelector = fieldSelector
	return a.Live()
}

// Fields returns only these JSON pointers of each object, and only their changes enqueue the key. A * stands for every
// item. The name, namespace, uid, resourceVersion and deletionTimestamp always come along.
// Such an object can be patched or deleted, but not replaced.
func (a API[T]) Fields(pointers ...string) API[T] {
	a.query.Fields = pointers
	return a
}

// WakeOn has only changes at these JSON pointers enqueue the key, beside objects that come, go or start terminating.
func (a API[T]) WakeOn(pointers ...string) API[T] {
	a.query.WakeOn = append([]string{}, pointers...)
	return a
}

// Subresource aims writes, and a live Get, at a subresource such as status. It is granted apart from its resource.
func (a API[T]) Subresource(name string) API[T] {
	a.subresource = name
	return a
}

// ManagedBy writes under this field manager, and not under the Module's name.
func (a API[T]) ManagedBy(fieldManager string) API[T] {
	a.fieldManager = fieldManager
	return a
}

// DryRun has the server check writes and store nothing.
func (a API[T]) DryRun() API[T] {
	a.dryRun = true
	return a
}

// Quiet keeps creates and replaces from enqueuing the key, so a reconcile that has nothing more to do is not followed
// by another. Any later change of the object still enqueues it. A dry run triggers no reconcile, so it ignores this.
func (a API[T]) Quiet() API[T] {
	a.quiet = true
	return a
}

// Strict fails a write that has a field which the kind does not have. Otherwise the server drops that field, and the
// host logs its warning.
func (a API[T]) Strict() API[T] {
	a.strict = true
	return a
}

// Unforced makes it a conflict to [API.Apply] a field that someone else manages.
func (a API[T]) Unforced() API[T] {
	a.unforced = true
	return a
}

// Get returns one object, or nil and no error if it does not exist.
func (a API[T]) Get(name string) (*T, error) {
	text, err := host.Get(a.queryWith("subresource", a.subresource), name)
	if err != nil {
		return nil, fromHost(err)
	}
	return a.load(text)
}

// List returns the objects that match a selector in the syntax of `kubectl -l`, by namespace and name.
// An empty selector matches all.
func (a API[T]) List(selector string) ([]*T, error) {
	texts, err := host.List(a.queryWith("fieldSelector", a.fieldSelector), selector)
	if err != nil {
		return nil, fromHost(err)
	}
	objects := make([]*T, len(texts))
	for i, text := range texts {
		if objects[i], err = a.load(text); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

func (a API[T]) queryWith(option, value string) host.Query {
	if value != "" {
		a.query.Options = mustEncode(map[string]string{option: value})
	}
	return a.query
}

// load decodes an object, and keeps its text for a later replace.
func (a API[T]) load(text string) (*T, error) {
	// Such a type only asks whether the object is there.
	if _, readsJSON := any((*T)(nil)).(json.Unmarshaler); !readsJSON && reflect.TypeFor[T]().Size() == 0 && text != "" {
		return new(T), nil
	}
	originals, isPartial := a.originals(), len(a.query.Fields) > 0
	object, _ := originals.takeSpare(text).(*T)
	if object == nil {
		var err error
		if object, err = a.decode(text); object == nil {
			return nil, err
		}
	}
	if at, isPlain := a.plainAddress(object); isPlain {
		originals.addAt(at, original{text, isPartial})
	} else {
		originals.add(original{text, isPartial})
	}
	if isPartial {
		originals.markPartial(weak.Make(object))
	}
	return object, nil
}

func (a API[T]) decode(text string) (*T, error) {
	if text == "" {
		return nil, nil
	}
	object, err := document.Decode[*T](text)
	if err != nil {
		return nil, fmt.Errorf("cannot read the %s: %w", a.query.Kind.Kind, err)
	}
	return object, nil
}

// mustEncode is for the SDK's own values, which are made of strings.
func mustEncode(value any) string {
	text, err := document.Encode(value)
	if err != nil {
		panic(err)
	}
	return text
}
