package controllerruntime

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"wasmfleet.dev/sdk/internal/host"
)

// write is one of the host's operations while it is put together.
type write struct {
	host.Operation
	resource resource
	options  operationOptions
}

// operationOptions is the WIT's operation.options.
type operationOptions struct {
	DryRun             bool   `json:"dryRun,omitempty"`
	Quiet              bool   `json:"quiet,omitempty"`
	Strict             bool   `json:"strict,omitempty"`
	GracePeriodSeconds *int64 `json:"gracePeriodSeconds,omitempty"`
	DefaultPropagation bool   `json:"defaultPropagation,omitempty"`
}

func (c *cluster) newWrite(obj client.Object, subresource string, change host.Change) (*write, error) {
	resource, err := c.resourceOf(obj)
	if err != nil {
		return nil, err
	}
	return &write{resource: resource, Operation: host.Operation{
		Kind:        resource.Kind,
		Namespace:   resource.scoped(obj.GetNamespace()),
		Name:        obj.GetName(),
		Subresource: subresource,
		Change:      change,
	}}, nil
}

func (w *write) setOptions(dryRun []string, fieldManager, fieldValidation string) error {
	for _, stage := range dryRun {
		if stage != metav1.DryRunAll {
			return invalid("dryRun must be %s, and not %q", metav1.DryRunAll, stage)
		}
		w.options.DryRun = true
	}
	switch fieldValidation {
	case metav1.FieldValidationStrict:
		w.options.Strict = true
	case "", metav1.FieldValidationWarn, metav1.FieldValidationIgnore:
	default:
		return invalid("fieldValidation must be Ignore, Warn or Strict, and not %q", fieldValidation)
	}
	w.FieldManager = fieldManager
	return nil
}

func (w *write) target() objectID {
	return objectID{w.resource.gvk.GroupKind(), client.ObjectKey{Namespace: w.Namespace, Name: w.Name}}
}

// isOfWholeObject is false for the subresources that have a kind of their own, such as scale.
func (w *write) isOfWholeObject() bool { return w.Subresource == "" || w.Subresource == "status" }

func (w *write) operation() host.Operation {
	operation := w.Operation
	if w.options != (operationOptions{}) {
		// Booleans and a number always encode.
		text, _ := json.Marshal(w.options)
		operation.Options = string(text)
	}
	return operation
}

// send returns the object as it was stored.
func (c *cluster) send(ctx context.Context, w *write) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	w.options.Quiet = c.hasQuietWrites() && !w.options.DryRun && (w.Change == host.Create || w.Change == host.Replace)
	written := c.host.submit([]host.Operation{w.operation()})[0]
	return written.Object, fromHost(written.Err, w.resource.gvk)
}
