package controllerruntime

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/yaml"

	"wasmfleet.dev/sdk/internal/host"
)

func (c *hostClient) Create(ctx context.Context, obj client.Object, opts ...client.CreateOption) error {
	return c.cluster.create(ctx, obj, "", obj, (&client.CreateOptions{}).ApplyOptions(opts).AsCreateOptions())
}

func (c *hostClient) Update(ctx context.Context, obj client.Object, opts ...client.UpdateOption) error {
	return c.cluster.update(ctx, obj, "", obj, (&client.UpdateOptions{}).ApplyOptions(opts).AsUpdateOptions())
}

func (c *hostClient) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
	return c.cluster.patch(ctx, obj, "", obj, patch, (&client.PatchOptions{}).ApplyOptions(opts).AsPatchOptions())
}

func (c *hostClient) Apply(ctx context.Context, obj runtime.ApplyConfiguration, opts ...client.ApplyOption) error {
	return c.cluster.apply(ctx, obj, "", nil, (&client.ApplyOptions{}).ApplyOptions(opts).AsPatchOptions())
}

// The next four write body to obj or to its subresource, and put the answer in body. For most writes, body is obj.

func (c *cluster) create(ctx context.Context, obj client.Object, subresource string, body client.Object, options *metav1.CreateOptions) error {
	w, err := c.newWrite(obj, subresource, host.Create)
	if err != nil {
		return err
	}
	if err := w.setOptions(options.DryRun, options.FieldManager, options.FieldValidation); err != nil {
		return err
	}
	if w.Body, err = c.bodyOf(w, body); err != nil {
		return err
	}
	err = c.sendInto(ctx, w, body)
	// A Reconciler that creates without reading first expects to hear when the object goes.
	if apierrors.IsAlreadyExists(err) && w.Name != "" {
		c.trackOwned(ctx, w, obj.GetOwnerReferences())
	}
	return err
}

func (c *cluster) update(ctx context.Context, obj client.Object, subresource string, body client.Object, options *metav1.UpdateOptions) error {
	w, err := c.newWrite(obj, subresource, host.Replace)
	if err != nil {
		return err
	}
	if err := w.setOptions(options.DryRun, options.FieldManager, options.FieldValidation); err != nil {
		return err
	}
	sent := body
	if w.isOfWholeObject() && formOf(body) != metadataForm && (body.GetUID() == "" || body.GetResourceVersion() == "") {
		if sent, err = c.withPreconditions(ctx, w, body); err != nil {
			return err
		}
	}
	if w.Body, err = c.bodyOf(w, sent); err != nil {
		return err
	}
	return c.sendInto(ctx, w, body)
}

// withPreconditions returns a copy with the uid and resourceVersion that the host asks of every update.
func (c *cluster) withPreconditions(ctx context.Context, w *write, obj client.Object) (client.Object, error) {
	obj = obj.DeepCopyObject().(client.Object)
	if obj.GetUID() == "" {
		var stored metav1.PartialObjectMetadata
		query := host.Query{Kind: w.Kind, Namespace: w.Namespace, Fields: identityOnly}
		if err := c.getLive(ctx, w.resource, query, w.Name, &stored); err != nil {
			return nil, err
		}
		obj.SetUID(stored.UID)
	}
	// To the API server, 0 is the same as none: it overwrites the kinds that allow that, and refuses the others.
	if obj.GetResourceVersion() == "" {
		obj.SetResourceVersion("0")
	}
	return obj, nil
}

var patchTypes = map[types.PatchType]host.Change{
	types.JSONPatchType:           host.JSONPatch,
	types.MergePatchType:          host.MergePatch,
	types.StrategicMergePatchType: host.StrategicPatch,
	types.ApplyYAMLPatchType:      host.Apply,
}

func (c *cluster) patch(ctx context.Context, obj client.Object, subresource string, body client.Object, patch client.Patch, options *metav1.PatchOptions) error {
	change, isKnown := patchTypes[patch.Type()]
	switch {
	case !isKnown:
		return invalid("the host cannot send a patch of the type %s", patch.Type())
	case options.Force != nil && change != host.Apply:
		return invalid("only a server-side apply can force ownership, and this patch is %s", patch.Type())
	}
	w, err := c.newWrite(obj, subresource, change)
	if err != nil {
		return err
	}
	if err := w.setOptions(options.DryRun, options.FieldManager, options.FieldValidation); err != nil {
		return err
	}
	data, err := patch.Data(body)
	if err != nil {
		return err
	}
	if change == host.Apply && !json.Valid(data) {
		if data, err = yaml.YAMLToJSON(data); err != nil {
			return invalid("the patch is neither JSON nor YAML: %v", err)
		}
	}
	w.Body, w.Force = string(data), ptr.Deref(options.Force, false)
	return c.sendInto(ctx, w, body)
}

// apply takes a nil body for obj itself.
func (c *cluster) apply(ctx context.Context, obj runtime.ApplyConfiguration, subresource string, body runtime.ApplyConfiguration, options *metav1.PatchOptions) error {
	data, err := json.Marshal(obj)
	if err != nil {
		return invalid("cannot encode the %T: %v", obj, err)
	}
	target := &metav1.PartialObjectMetadata{}
	if err := decode(string(data), target); err != nil {
		return err
	}
	w, err := c.newWrite(target, subresource, host.Apply)
	if err != nil {
		return err
	}
	if err := w.setOptions(options.DryRun, options.FieldManager, options.FieldValidation); err != nil {
		return err
	}
	if body == nil {
		body = obj
	} else if data, err = json.Marshal(body); err != nil {
		return invalid("cannot encode the %T: %v", body, err)
	}
	w.Body, w.Force = string(data), ptr.Deref(options.Force, false)

	stored, err := c.send(ctx, w)
	if err != nil {
		return err
	}
	if err := json.Unmarshal([]byte(stored), body); err != nil {
		return fmt.Errorf("cannot decode the answer into a %T: %w", body, err)
	}
	c.trackOwned(ctx, w, target.OwnerReferences)
	return nil
}

func (c *cluster) bodyOf(w *write, body client.Object) (string, error) {
	if formOf(body) == metadataForm {
		return "", invalid("a %s cannot be created or updated from its metadata alone; patch it", w.Kind.Kind)
	}
	gvk, err := apiutil.GVKForObject(body, c.scheme)
	if err != nil {
		return "", err
	}
	// The API server ignores the namespace of a cluster-scoped object, and the host refuses it.
	if !w.resource.Namespaced && body.GetNamespace() != "" {
		body = body.DeepCopyObject().(client.Object)
		body.SetNamespace("")
	}
	return encode(body, gvk)
}

// sendInto makes the write, and decodes the answer into obj.
func (c *cluster) sendInto(ctx context.Context, w *write, obj client.Object) error {
	w.Fields = formOf(obj).fields()
	stored, err := c.send(ctx, w)
	if err != nil {
		return err
	}
	if !w.isOfWholeObject() {
		// Some subresources, such as eviction, answer with a Status.
		if found, err := headOf(stored); err != nil || found.Kind == "Status" {
			return err
		}
		return decode(stored, obj)
	}
	if err := decode(stored, obj); err != nil {
		return err
	}
	// The server may have generated the name.
	w.Name = obj.GetName()
	c.trackOwned(ctx, w, obj.GetOwnerReferences())
	return nil
}
