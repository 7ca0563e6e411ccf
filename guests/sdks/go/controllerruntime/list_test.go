package controllerruntime

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"wasmfleet.dev/sdk/internal/host"
)

func TestListOptions(t *testing.T) {
	by := fields.ParseSelectorOrDie
	for name, c := range map[string]struct {
		options                client.ListOptions
		isUnstructured, isLive bool
		names, next, err       string
		// sent is the options of a live list.
		sent string
	}{
		"everything":           {names: "abc"},
		"a first page":         {options: client.ListOptions{Limit: 2}, names: "ab", next: "ns/b"},
		"a full last page":     {options: client.ListOptions{Limit: 1, Continue: "ns/b"}, names: "c"},
		"a foreign token":      {options: client.ListOptions{Continue: "abc"}, err: "continue token"},
		"no labels":            {options: client.ListOptions{LabelSelector: labels.Nothing()}},
		"no fields":            {options: client.ListOptions{FieldSelector: fields.Nothing()}},
		"an index":             {options: client.ListOptions{FieldSelector: by("colour=red"), Limit: 2}, names: "ac"},
		"an index with !=":     {options: client.ListOptions{FieldSelector: by("colour!=red")}, err: "by !="},
		"no index":             {options: client.ListOptions{FieldSelector: by("a=b")}, err: "ConfigMap has no index a"},
		"the API reader":       {options: client.ListOptions{FieldSelector: by("a=b")}, isLive: true, names: "abc", sent: `{"fieldSelector":"a=b"}`},
		"an unstructured list": {options: client.ListOptions{FieldSelector: by("a!=b")}, isUnstructured: true, names: "abc", sent: `{"fieldSelector":"a!=b"}`},
	} {
		m, f := newFake(t, "list", stored("a", "red"), stored("b", "blue"), stored("c", "red"))
		colour := func(obj client.Object) []string { return []string{obj.(*corev1.ConfigMap).Data["colour"]} }
		if err := m.GetFieldIndexer().IndexField(t.Context(), &corev1.ConfigMap{}, "colour", colour); err != nil {
			t.Fatal(err)
		}
		var reader client.Reader = m.GetClient()
		if c.isLive {
			reader = m.GetAPIReader()
		}
		var list client.ObjectList = &corev1.ConfigMapList{}
		if c.isUnstructured {
			list = &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "v1", "kind": "ConfigMapList"}}
		}

		err, names := reader.List(t.Context(), list, &c.options), ""
		_ = meta.EachListItem(list, func(item runtime.Object) error {
			names += item.(client.Object).GetName()
			return nil
		})
		if !fails(err, c.err) || names != c.names || list.GetContinue() != c.next {
			t.Errorf("%s: got %q, the token %q and %v", name, names, list.GetContinue(), err)
		}
		for _, query := range f.reads {
			if query.Options != c.sent || (query.Mode == host.Live) != (c.sent != "") {
				t.Errorf("%s: asked %+v", name, query)
			}
		}
	}
}
