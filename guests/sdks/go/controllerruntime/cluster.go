package controllerruntime

import (
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"wasmfleet.dev/sdk"
	"wasmfleet.dev/sdk/internal/host"
)

// hostCalls are the host's functions. Unit tests put their own in.
type hostCalls struct {
	get      func(host.Query, string) (string, error)
	list     func(host.Query, string) ([]string, error)
	submit   func([]host.Operation) []host.Written
	resolve  func(host.Cluster, host.Kind) (host.Resource, error)
	discover func(host.Cluster) (host.Discovery, error)
	event    func(cluster host.Cluster, reference string, warning bool, reason, message string)
}

var realHost = hostCalls{host.Get, host.List, host.Submit, host.Resolve, host.Discover, host.Event}

// cluster is the state that a Manager's clients share.
type cluster struct {
	host        hostCalls
	scheme      *runtime.Scheme
	permissions []sdk.Permission

	mutex   sync.Mutex
	indexes map[indexID]client.IndexerFunc
	// The rest belongs to the current reconcile.
	primary   objectID
	isQuiet   bool
	resources map[schema.GroupVersionKind]resource
	tracked   map[objectID]bool
}

// objectID names an object in any of its versions.
type objectID struct {
	schema.GroupKind
	client.ObjectKey
}

func newCluster(scheme *runtime.Scheme, calls hostCalls) *cluster {
	c := &cluster{host: calls, scheme: scheme, indexes: map[indexID]client.IndexerFunc{}}
	c.begin(objectID{}, false)
	return c
}

// begin starts a reconcile of this object.
func (c *cluster) begin(primary objectID, isQuiet bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.primary, c.isQuiet = primary, isQuiet
	c.resources = map[schema.GroupVersionKind]resource{}
	c.tracked = map[objectID]bool{}
}

// resource is a kind as the cluster serves it.
type resource struct {
	gvk schema.GroupVersionKind
	host.Resource
}

func (r resource) groupResource() schema.GroupResource {
	return schema.GroupResource{Group: r.gvk.Group, Resource: r.Plural}
}

// scoped drops the namespace for a cluster-scoped kind, as controller-runtime's client does.
func (r resource) scoped(namespace string) string {
	if !r.Namespaced {
		return ""
	}
	return namespace
}

func (c *cluster) resourceOf(obj runtime.Object) (resource, error) {
	gvk, err := apiutil.GVKForObject(obj, c.scheme)
	if err != nil {
		return resource{}, err
	}
	return c.resolve(gvk)
}

func (c *cluster) resourceOfItems(list client.ObjectList) (resource, error) {
	gvk, err := apiutil.GVKForObject(list, c.scheme)
	if err != nil {
		return resource{}, err
	}
	gvk.Kind = strings.TrimSuffix(gvk.Kind, "List")
	return c.resolve(gvk)
}

func (c *cluster) resolve(gvk schema.GroupVersionKind) (resource, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if known, ok := c.resources[gvk]; ok {
		return known, nil
	}
	served, err := c.host.resolve(host.Cluster{}, host.Kind{APIVersion: gvk.GroupVersion().String(), Kind: gvk.Kind})
	if err != nil {
		return resource{}, fromHost(err, gvk)
	}
	c.resources[gvk] = resource{gvk, served}
	return c.resources[gvk], nil
}
