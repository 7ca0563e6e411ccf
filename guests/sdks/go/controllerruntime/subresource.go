package controllerruntime

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"wasmfleet.dev/sdk/internal/host"
)

// subresourceClient is a client.SubResourceClient over the host.
type subresourceClient struct {
	cluster *cluster
	name    string
}

func (s subresourceClient) Get(ctx context.Context, obj, into client.Object, _ ...client.SubResourceGetOption) error {
	resource, err := s.cluster.resourceOf(obj)
	if err != nil {
		return err
	}
	query := host.Query{
		Kind:      resource.Kind,
		Namespace: resource.scoped(obj.GetNamespace()),
		Options:   stringOption("subresource", s.name),
	}
	return s.cluster.getLive(ctx, resource, query, obj.GetName(), into)
}

func (s subresourceClient) Create(ctx context.Context, obj, body client.Object, opts ...client.SubResourceCreateOption) error {
	if body.GetName() == "" {
		body.SetName(obj.GetName())
	}
	options := (&client.SubResourceCreateOptions{}).ApplyOptions(opts)
	return s.cluster.create(ctx, obj, s.name, body, options.AsCreateOptions())
}

func (s subresourceClient) Update(ctx context.Context, obj client.Object, opts ...client.SubResourceUpdateOption) error {
	options := (&client.SubResourceUpdateOptions{}).ApplyOptions(opts)
	body := bodyOr(options.SubResourceBody, obj)
	if body.GetName() == "" {
		body.SetName(obj.GetName())
	}
	if body.GetNamespace() == "" {
		body.SetNamespace(obj.GetNamespace())
	}
	return s.cluster.update(ctx, obj, s.name, body, options.AsUpdateOptions())
}

func (s subresourceClient) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	options := (&client.SubResourcePatchOptions{}).ApplyOptions(opts)
	return s.cluster.patch(ctx, obj, s.name, bodyOr(options.SubResourceBody, obj), patch, options.AsPatchOptions())
}

func (s subresourceClient) Apply(ctx context.Context, obj runtime.ApplyConfiguration, opts ...client.SubResourceApplyOption) error {
	options := (&client.SubResourceApplyOptions{}).ApplyOpts(opts)
	return s.cluster.apply(ctx, obj, s.name, options.SubResourceBody, options.AsPatchOptions())
}

func bodyOr(body, obj client.Object) client.Object {
	if body == nil {
		return obj
	}
	return body
}
