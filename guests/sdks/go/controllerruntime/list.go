package controllerruntime

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"wasmfleet.dev/sdk/internal/host"
)

func (r reader) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	resource, err := r.cluster.resourceOfItems(list)
	if err != nil {
		return err
	}
	items, next, err := r.page(ctx, resource, formOf(list), (&client.ListOptions{}).ApplyOptions(opts))
	if err != nil {
		return err
	}
	if err := meta.SetList(list, items); err != nil {
		return err
	}
	list.SetContinue(next)
	return nil
}

// page returns the objects that the options select, and the token for the next page if there is one. The host always
// lists everything, in the order of namespace and name, so the token is the key of the page's last object.
func (r reader) page(ctx context.Context, resource resource, form form, options *client.ListOptions) ([]runtime.Object, string, error) {
	afterNamespace, afterName, isToken := strings.Cut(options.Continue, "/")
	if options.Continue != "" && !isToken {
		return nil, "", invalid("the continue token %q is not from a list of this client", options.Continue)
	}
	texts, matches, err := r.fetch(ctx, resource, form, options)
	if err != nil {
		return nil, "", err
	}
	var items []runtime.Object
	var last client.Object
	for _, text := range texts {
		if isToken {
			found, err := headOf(text)
			if err != nil {
				return nil, "", err
			}
			if cmp.Or(cmp.Compare(found.Metadata.Namespace, afterNamespace), cmp.Compare(found.Metadata.Name, afterName)) <= 0 {
				continue
			}
		}
		item, err := r.cluster.newItem(resource, form)
		if err != nil {
			return nil, "", err
		}
		if err := decode(text, item); err != nil {
			return nil, "", err
		}
		if !matches(item) {
			continue
		}
		if options.Limit > 0 && int64(len(items)) == options.Limit {
			return items, last.GetNamespace() + "/" + last.GetName(), nil
		}
		items, last = append(items, item), item
	}
	return items, "", nil
}

// fetch lists from the host, and returns a test for the part of the options that the host has not applied.
func (r reader) fetch(ctx context.Context, resource resource, form form, options *client.ListOptions) ([]string, func(client.Object) bool, error) {
	if selectsNothing(options.LabelSelector) || selectsNothing(options.FieldSelector) {
		return nil, nil, nil
	}
	raw := options.AsListOptions()
	query := host.Query{
		Kind:      resource.Kind,
		Namespace: resource.scoped(options.Namespace),
		Fields:    form.fields(),
		Mode:      r.modeFor(ctx, resource),
	}
	matchesFields := func(client.Object) bool { return true }
	if raw.FieldSelector != "" && query.Mode != host.Live {
		selector, err := fields.ParseSelector(raw.FieldSelector)
		if err != nil {
			return nil, nil, invalid("%v", err)
		}
		filter, err := r.cluster.indexFilter(resource.gvk, form, selector)
		switch {
		case err == nil:
			matchesFields = filter
		// controller-runtime does not cache unstructured objects, so their field selectors are the API server's.
		case form == unstructuredForm:
			query.Mode = host.Live
		default:
			return nil, nil, err
		}
	}
	if query.Mode == host.Live {
		if err := ctx.Err(); err != nil {
			return nil, nil, err
		}
		if raw.FieldSelector != "" {
			query.Options = stringOption("fieldSelector", raw.FieldSelector)
		}
	}
	texts, err := r.cluster.host.list(query, raw.LabelSelector)
	if err != nil {
		return nil, nil, fromHost(err, resource.gvk)
	}
	return texts, func(obj client.Object) bool {
		// A selector's text can match more than the selector does, as when a value holds a comma.
		if options.LabelSelector != nil && !options.LabelSelector.Matches(labels.Set(obj.GetLabels())) {
			return false
		}
		return matchesFields(obj)
	}, nil
}

// selectsNothing recognises labels.Nothing and fields.Nothing, whose text is that of a selector for everything.
func selectsNothing(selector interface {
	Empty() bool
	String() string
}) bool {
	return selector != nil && !selector.Empty() && selector.String() == ""
}

func (c *cluster) newItem(resource resource, form form) (client.Object, error) {
	switch form {
	case unstructuredForm:
		return &unstructured.Unstructured{}, nil
	case metadataForm:
		return &metav1.PartialObjectMetadata{}, nil
	}
	made, err := c.scheme.New(resource.gvk)
	if err != nil {
		return nil, err
	}
	item, ok := made.(client.Object)
	if !ok {
		return nil, fmt.Errorf("a %T has no metadata", made)
	}
	return item, nil
}

// stringOption returns the options of a query that has just this one.
func stringOption(name, value string) string {
	// Strings always encode.
	text, _ := json.Marshal(map[string]string{name: value})
	return string(text)
}
