package controllerruntime

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// indexID has the form, since an index's function takes objects of one Go type.
type indexID struct {
	gvk   schema.GroupVersionKind
	form  form
	field string
}

// IndexField replaces an index of the same name, since the function that builds the module runs many times.
func (c *cluster) IndexField(_ context.Context, obj client.Object, field string, extract client.IndexerFunc) error {
	gvk, err := apiutil.GVKForObject(obj, c.scheme)
	if err != nil {
		return err
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.indexes[indexID{gvk, formOf(obj), field}] = extract
	return nil
}

// indexFilter returns a test for the objects that a field selector matches by the kind's indexes.
func (c *cluster) indexFilter(gvk schema.GroupVersionKind, form form, selector fields.Selector) (func(client.Object) bool, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	requirements := selector.Requirements()
	extractors := make([]client.IndexerFunc, len(requirements))
	for i, requirement := range requirements {
		if requirement.Operator == selection.NotEquals {
			return nil, invalid("an index cannot match %s by !=; list through the Manager's API reader", requirement.Field)
		}
		if extractors[i] = c.indexes[indexID{gvk, form, requirement.Field}]; extractors[i] == nil {
			return nil, invalid("%s has no index %s; add it with the Manager's field indexer, or list through its API reader",
				gvk.Kind, requirement.Field)
		}
	}
	return func(obj client.Object) bool {
		for i, requirement := range requirements {
			if !slices.Contains(extractors[i](obj), requirement.Value) {
				return false
			}
		}
		return true
	}, nil
}
