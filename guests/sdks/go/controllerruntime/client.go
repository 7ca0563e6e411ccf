package controllerruntime

import (
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// hostClient is a client.Client over the host.
type hostClient struct{ reader }

func (c *hostClient) Scheme() *runtime.Scheme { return c.cluster.scheme }

func (c *hostClient) RESTMapper() meta.RESTMapper { return restMapper{c.cluster} }

func (c *hostClient) GroupVersionKindFor(obj runtime.Object) (schema.GroupVersionKind, error) {
	return apiutil.GVKForObject(obj, c.cluster.scheme)
}

func (c *hostClient) IsObjectNamespaced(obj runtime.Object) (bool, error) {
	resource, err := c.cluster.resourceOf(obj)
	return resource.Namespaced, err
}

func (c *hostClient) Status() client.SubResourceWriter { return c.SubResource("status") }

func (c *hostClient) SubResource(name string) client.SubResourceClient {
	return subresourceClient{c.cluster, name}
}
