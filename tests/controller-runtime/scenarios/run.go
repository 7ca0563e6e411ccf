// Package scenarios makes the same calls through any client, and writes down what they return.
package scenarios

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Manager is what controller-runtime's manager and the SDK's have in common.
type Manager interface {
	GetClient() client.Client
	GetAPIReader() client.Reader
	GetFieldIndexer() client.FieldIndexer
}

// AddIndexes must be called before the manager starts.
func AddIndexes(ctx context.Context, mgr Manager) error {
	return errors.Join(
		mgr.GetFieldIndexer().IndexField(ctx, &Widget{}, "colour", func(obj client.Object) []string {
			return []string{obj.(*Widget).Spec.Colour}
		}),
		mgr.GetFieldIndexer().IndexField(ctx, &Widget{}, "letters", func(obj client.Object) []string {
			return strings.Split(obj.GetName(), "")
		}),
	)
}

// Run returns a line for each call. A call that does not end as its scenario expects is marked UNEXPECTED, so that two
// clients cannot agree by both being broken.
func Run(ctx context.Context, mgr Manager, namespace string) string {
	r := &run{Client: mgr.GetClient(), live: mgr.GetAPIReader(), ctx: ctx, namespace: namespace}
	for _, scenario := range []func(*run){
		getting, listing, paging, mapping, creating, updating, patching, applying, deleting, deletingAll,
		statuses, subresources, helpers,
	} {
		scenario(r)
	}
	return strings.ReplaceAll(strings.Join(r.lines, "\n"), namespace, "NAMESPACE")
}

type run struct {
	client.Client
	live      client.Reader
	ctx       context.Context
	namespace string
	lines     []string
}

// ok notes a call that should succeed, and the values that it has filled.
func (r *run) ok(step string, err error, values ...any) {
	if err != nil {
		r.lines = append(r.lines, fmt.Sprintf("%s: UNEXPECTED error: %v", step, err))
		return
	}
	line := step + ": ok"
	for _, value := range values {
		line += " " + show(value)
	}
	r.lines = append(r.lines, line)
}

// refused notes a call that should fail with this Status, all of which is compared.
func (r *run) refused(step string, err error, is func(error) bool) {
	status, isStatus := err.(*apierrors.StatusError)
	if !isStatus || !is(err) {
		r.lines = append(r.lines, fmt.Sprintf("%s: UNEXPECTED result: %v", step, err))
		return
	}
	details := status.ErrStatus.Details.DeepCopy()
	if details != nil {
		details.UID = ""
	}
	r.lines = append(r.lines, fmt.Sprintf("%s: %d %s %q %s", step, status.ErrStatus.Code, status.ErrStatus.Reason, err, show(details)))
}

// fails notes a call that should fail with an error of this class, in any words.
func (r *run) fails(step string, err error, is func(error) bool) {
	if err == nil || !is(err) {
		r.lines = append(r.lines, fmt.Sprintf("%s: UNEXPECTED result: %v", step, err))
		return
	}
	r.lines = append(r.lines, fmt.Sprintf("%s: fails, not found %t, no match %t", step, apierrors.IsNotFound(err), meta.IsNoMatchError(err)))
}

func anyError(error) bool { return true }

// stored notes the object as the API server has it.
func (r *run) stored(step string, obj client.Object) {
	found := obj.DeepCopyObject().(client.Object)
	if err := r.live.Get(r.ctx, client.ObjectKeyFromObject(obj), found); apierrors.IsNotFound(err) {
		r.ok(step, nil, "absent")
	} else {
		r.ok(step, err, found)
	}
}

// awaitCache waits until the cache of obj's kind and Go type has caught up with obj. The host's never lags behind a
// guest's own writes, and controller-runtime's does.
func (r *run) awaitCache(obj client.Object) {
	err := wait.PollUntilContextTimeout(r.ctx, 10*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		cached := obj.DeepCopyObject().(client.Object)
		err := r.Get(ctx, client.ObjectKeyFromObject(obj), cached)
		return err == nil && cached.GetResourceVersion() == obj.GetResourceVersion(), client.IgnoreNotFound(err)
	})
	r.ok("the cache has "+obj.GetName(), err)
}

// show leaves out what differs between two runs, and the two things that the guide lists as different: the cache has
// no managedFields, and a typed object always has its kind.
func show(value any) string {
	if obj, isObject := value.(client.Object); isObject {
		obj = obj.DeepCopyObject().(client.Object)
		if isTyped(obj) {
			obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
		}
		value = obj
	}
	text, err := json.Marshal(value)
	var tree any
	if err == nil {
		err = json.Unmarshal(text, &tree)
	}
	if err != nil {
		return "UNEXPECTED " + err.Error()
	}
	mask(tree)
	// What was decoded encodes again.
	text, _ = json.Marshal(tree)
	return string(text)
}

func isTyped(obj client.Object) bool {
	_, isUnstructured := obj.(runtime.Unstructured)
	_, isMetadata := obj.(*metav1.PartialObjectMetadata)
	return !isUnstructured && !isMetadata
}

func mask(tree any) {
	switch node := tree.(type) {
	case map[string]any:
		delete(node, "managedFields")
		for key, child := range node {
			if key == "resourceVersion" || strings.HasSuffix(key, "uid") || strings.HasSuffix(key, "Timestamp") {
				node[key] = child != nil
			}
			mask(child)
		}
	case []any:
		for _, child := range node {
			mask(child)
		}
	}
}

// namesIn sorts, since controller-runtime's cache lists in no order.
func namesIn(list client.ObjectList) []string {
	names := []string{}
	// The function returns no error.
	_ = meta.EachListItem(list, func(item runtime.Object) error {
		names = append(names, item.(client.Object).GetName())
		return nil
	})
	slices.Sort(names)
	return names
}

func (r *run) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: r.namespace, Name: name}
}

func (r *run) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: r.namespace, Name: name}
}

func (r *run) configMap(name string, data map[string]string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: r.meta(name), Data: data}
}

// widget creates one.
func (r *run) widget(name, colour string, labels map[string]string) *Widget {
	widget := &Widget{ObjectMeta: r.meta(name)}
	widget.Labels, widget.Spec.Colour = labels, colour
	r.ok("create "+name, r.Create(r.ctx, widget), widget)
	return widget
}

func (r *run) unstructuredWidget(name string, spec map[string]any) *unstructured.Unstructured {
	widget := &unstructured.Unstructured{Object: map[string]any{"spec": spec}}
	widget.SetGroupVersionKind(widgetKind)
	widget.SetNamespace(r.namespace)
	widget.SetName(name)
	return widget
}

func (r *run) widgetMetadata(name string) *metav1.PartialObjectMetadata {
	widget := &metav1.PartialObjectMetadata{ObjectMeta: r.meta(name)}
	widget.SetGroupVersionKind(widgetKind)
	return widget
}

// orderly goes through a map in the order of its keys.
func orderly[T any](values map[string]T) iter.Seq2[string, T] {
	return func(yield func(string, T) bool) {
		for _, key := range slices.Sorted(maps.Keys(values)) {
			if !yield(key, values[key]) {
				return
			}
		}
	}
}
