package scenarios

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func getting(r *run) {
	big := &Widget{ObjectMeta: r.meta("big")}
	big.Spec.Size = 1<<53 + 1
	r.ok("create big", r.Create(r.ctx, big))
	r.awaitCache(big)

	// A field that the stored object lacks must not survive.
	dirty := &Widget{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"left": "over"}}}
	err := r.Get(r.ctx, r.key("big"), dirty)
	r.ok("get typed", err, dirty, dirty.Spec.Size == big.Spec.Size, dirty.Kind)
	loose := r.unstructuredWidget("", map[string]any{"left": "over"})
	err = r.Get(r.ctx, r.key("big"), loose)
	size, _, sizeErr := unstructured.NestedInt64(loose.Object, "spec", "size")
	r.ok("get unstructured", errors.Join(err, sizeErr), loose, size == big.Spec.Size)
	partial := r.widgetMetadata("")
	r.ok("get metadata", r.Get(r.ctx, r.key("big"), partial), partial)
	err = r.live.Get(r.ctx, r.key("big"), dirty)
	r.ok("get live", err, dirty, len(dirty.ManagedFields))
	r.ok("get live metadata", r.live.Get(r.ctx, r.key("big"), partial), partial)

	r.refused("get absent", r.Get(r.ctx, r.key("absent"), dirty), apierrors.IsNotFound)
	r.ok("a failed get leaves the object", nil, dirty)
	r.refused("get absent live", r.live.Get(r.ctx, r.key("absent"), dirty), apierrors.IsNotFound)
	r.fails("get absent unstructured", r.Get(r.ctx, r.key("absent"), loose), apierrors.IsNotFound)
	r.refused("get no name", r.Get(r.ctx, r.key(""), dirty), apierrors.IsNotFound)
	r.fails("get no name live", r.live.Get(r.ctx, r.key(""), dirty), anyError)
	r.fails("get no namespace live", r.live.Get(r.ctx, client.ObjectKey{Name: "big"}, dirty), anyError)
	r.fails("get no kind", r.Get(r.ctx, r.key("big"), &unstructured.Unstructured{}), runtime.IsMissingKind)
	r.fails("get unregistered", r.Get(r.ctx, r.key("big"), &struct{ Widget }{}), runtime.IsNotRegisteredError)

	for _, gvk := range []schema.GroupVersionKind{
		widgetKind.GroupVersion().WithKind("Gadget"),
		widgetKind.GroupKind().WithVersion("v2"),
		{Group: "absent.wasmfleet.dev", Version: "v1", Kind: "Widget"},
	} {
		unknown, list := &unstructured.Unstructured{}, &unstructured.UnstructuredList{}
		unknown.SetGroupVersionKind(gvk)
		list.SetGroupVersionKind(gvk)
		r.fails("get "+gvk.String(), r.Get(r.ctx, r.key("big"), unknown), meta.IsNoMatchError)
		r.fails("list "+gvk.String(), r.List(r.ctx, list), meta.IsNoMatchError)
		r.fails("create "+gvk.String(), r.Create(r.ctx, unknown), meta.IsNoMatchError)
	}

	class := &schedulingv1.PriorityClass{}
	err = r.Get(r.ctx, r.key("system-node-critical"), class)
	r.ok("get cluster-scoped with a namespace", err, class.Value)

	canceled, cancel := context.WithCancel(r.ctx)
	cancel()
	isCanceled := func(err error) bool { return errors.Is(err, context.Canceled) }
	r.fails("get live canceled", r.live.Get(canceled, r.key("big"), dirty), isCanceled)
	r.fails("delete canceled", r.Delete(canceled, big), isCanceled)
	r.stored("after the canceled deletion", big)
}

func listing(r *run) {
	r.widget("ab", "red", map[string]string{"set": "list", "tier": "1"})
	r.widget("bc", "red", map[string]string{"set": "list", "tier": "2"})
	last := r.widget("cd", "blue", map[string]string{"set": "list"})
	r.awaitCache(last)
	lastMetadata := r.widgetMetadata("cd")
	lastMetadata.ResourceVersion = last.ResourceVersion
	r.awaitCache(lastMetadata)

	here := client.InNamespace(r.namespace)
	names := func(step string, reader client.Reader, list client.ObjectList, opts ...client.ListOption) {
		err := reader.List(r.ctx, list, append(opts, here)...)
		r.ok("list "+step, err, namesIn(list))
	}
	// One list is used again, so that an earlier answer would show.
	list := &WidgetList{}
	for _, text := range []string{"", "set=list", "set,!tier", "tier in (1,3)", "set,tier notin (1)", "tier>1", "set=none"} {
		selector, err := labels.Parse(text)
		r.ok("parse "+text, err)
		names("cached "+text, r, list, client.MatchingLabelsSelector{Selector: selector})
		names("live "+text, r.live, list, client.MatchingLabelsSelector{Selector: selector})
	}
	names("two label options", r, list, client.MatchingLabels{"set": "list"}, client.HasLabels{"tier"})
	names("no labels match", r, list, &client.ListOptions{LabelSelector: labels.Nothing()})
	names("a comma in a value", r, list, client.MatchingLabels{"set": "list,tier"})
	names("index", r, list, client.MatchingFields{"colour": "red"})
	names("index of many values", r, list, client.MatchingFields{"letters": "c"})
	names("two indexes", r, list, client.MatchingFields{"letters": "c", "colour": "red"})
	names("index and labels", r, list, client.MatchingFields{"colour": "red"}, client.MatchingLabels{"tier": "1"})
	names("index with no match", r, list, client.MatchingFields{"colour": "green"})
	names("live field", r.live, list, client.MatchingFields{"metadata.name": "bc"})
	names("live raw", r.live, list, &client.ListOptions{Raw: &metav1.ListOptions{LabelSelector: "tier=2"}})

	r.fails("list by no index", r.List(r.ctx, list, here, client.MatchingFields{"size": "1"}), anyError)
	notRed := client.MatchingFieldsSelector{Selector: fields.OneTermNotEqualSelector("colour", "red")}
	r.fails("list by an inexact index", r.List(r.ctx, list, here, notRed), anyError)
	r.refused("list live by no field", r.live.List(r.ctx, list, here, client.MatchingFields{"size": "1"}), apierrors.IsBadRequest)

	err := r.List(r.ctx, list, here, client.MatchingFields{"colour": "red"}, client.Limit(1))
	r.ok("list with a limit", err, len(list.Items))
	err = r.List(r.ctx, list, client.InNamespace("kube-public"))
	r.ok("list elsewhere", err, namesIn(list))
	r.ok("list the items", r.List(r.ctx, list, here, client.MatchingLabels{"tier": "1"}), &list.Items)

	loose := &unstructured.UnstructuredList{}
	loose.SetGroupVersionKind(widgetKind.GroupVersion().WithKind("WidgetList"))
	r.ok("list unstructured", r.List(r.ctx, loose, here, client.MatchingLabels{"tier": "1"}), &loose.Items)
	names("unstructured by a field", r, loose, client.MatchingFields{"metadata.name": "cd"})
	partial := &metav1.PartialObjectMetadataList{}
	partial.SetGroupVersionKind(widgetKind.GroupVersion().WithKind("WidgetList"))
	r.ok("list metadata", r.List(r.ctx, partial, here, client.MatchingLabels{"tier": "1"}), &partial.Items)

	classes := &schedulingv1.PriorityClassList{}
	names("cluster-scoped with a namespace", r.live, classes, client.MatchingFields{"metadata.name": "system-node-critical"})
	everywhere := &corev1.ConfigMapList{}
	err = r.live.List(r.ctx, everywhere, client.MatchingFields{"metadata.name": "extension-apiserver-authentication"})
	r.ok("list all namespaces", err, namesIn(everywhere))
}

func paging(r *run) {
	list := &WidgetList{}
	for range 3 {
		err := r.live.List(r.ctx, list, client.InNamespace(r.namespace), client.Limit(3), client.Continue(list.Continue))
		r.ok("list a page", err, namesIn(list), list.Continue != "")
	}
	r.fails("list with a bad token", r.live.List(r.ctx, list, client.Continue("bad")), apierrors.IsBadRequest)
}

func mapping(r *run) {
	mapper := r.RESTMapper()
	mapped := func(step string, kind schema.GroupKind, versions ...string) {
		found, err := mapper.RESTMapping(kind, versions...)
		if err != nil {
			r.ok(step, err)
			return
		}
		r.ok(step, nil, found.Resource, found.GroupVersionKind, found.Scope.Name())
	}
	autoscaler := schema.GroupKind{Group: "autoscaling", Kind: "HorizontalPodAutoscaler"}
	mapped("map a version", autoscaler, "v1")
	mapped("map the best version", autoscaler)
	mapped("map a custom kind", widgetKind.GroupKind())
	mapped("map a cluster-scoped kind", schema.GroupKind{Kind: "Node"}, "v1")
	mapped("map an odd plural", schema.GroupKind{Kind: "Endpoints"})
	all, err := mapper.RESTMappings(autoscaler)
	r.ok("map all versions", err, len(all))
	_, err = mapper.RESTMapping(schema.GroupKind{Group: "apps", Kind: "Gadget"})
	r.fails("map an unknown kind", err, meta.IsNoMatchError)

	kind, err := mapper.KindFor(schema.GroupVersionResource{Group: "apps", Resource: "deployments"})
	r.ok("the kind for a resource", err, kind)
	kinds, err := mapper.KindsFor(schema.GroupVersionResource{Group: "batch", Version: "v1", Resource: "jobs"})
	r.ok("the kinds for a resource", err, kinds)
	resource, err := mapper.ResourceFor(schema.GroupVersionResource{Resource: "configmap"})
	r.ok("the resource for a singular", err, resource)
	_, err = mapper.KindFor(schema.GroupVersionResource{Group: "apps", Resource: "gadgets"})
	r.fails("the kind for an unknown resource", err, meta.IsNoMatchError)
	singular, err := mapper.ResourceSingularizer("deployments")
	r.ok("the singular", err, singular)

	for _, obj := range []runtime.Object{&corev1.Node{}, &Widget{}, r.widgetMetadata("")} {
		gvk, gvkErr := r.GroupVersionKindFor(obj)
		isNamespaced, err := r.IsObjectNamespaced(obj)
		r.ok("the kind and scope", errors.Join(gvkErr, err), gvk, isNamespaced)
	}
}
