package controllerruntime

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"wasmfleet.dev/sdk/internal/host"
)

// reader is a client.Reader over the host's cache, or over the API server.
type reader struct {
	cluster *cluster
	isLive  bool
}

func (r reader) modeFor(ctx context.Context, resource resource) host.Mode {
	switch {
	// A kind that cannot be watched, such as PodMetrics, has no cache.
	case r.isLive || !slices.Contains(resource.Verbs, "watch"):
		return host.Live
	case isUntracked(ctx):
		return host.Cached
	}
	return host.Tracked
}

func (r reader) Get(ctx context.Context, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
	resource, err := r.cluster.resourceOf(obj)
	if err != nil {
		return err
	}
	key.Namespace = resource.scoped(key.Namespace)
	form := formOf(obj)
	query := host.Query{Kind: resource.Kind, Namespace: key.Namespace, Fields: form.fields(), Mode: r.modeFor(ctx, resource)}
	if query.Mode == host.Live {
		return r.cluster.getLive(ctx, resource, query, key.Name, obj)
	}

	// controller-runtime's cache names the kind here, and has nothing under an empty name.
	notFound := func() error {
		return apierrors.NewNotFound(schema.GroupResource{Group: resource.gvk.Group, Resource: resource.gvk.Kind}, key.Name)
	}
	if key.Name == "" {
		return notFound()
	}
	id := objectID{resource.gvk.GroupKind(), key}
	// The controller watches its primary object already, and a tracked read would override its WakeOn.
	if r.cluster.isPrimary(id) {
		query.Mode = host.Cached
	}
	text, err := r.cluster.host.get(query, key.Name)
	if err != nil {
		return fromHost(err, resource.gvk)
	}
	if query.Mode == host.Tracked && form != metadataForm {
		r.cluster.noteTracked(id)
	}
	if text == "" {
		return notFound()
	}
	return decode(text, obj)
}

func (c *cluster) getLive(ctx context.Context, resource resource, query host.Query, name string, into client.Object) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	query.Mode = host.Live
	text, err := c.host.get(query, name)
	switch {
	case err != nil:
		return fromHost(err, resource.gvk)
	case text == "":
		return apierrors.NewNotFound(resource.groupResource(), name)
	}
	return decode(text, into)
}
