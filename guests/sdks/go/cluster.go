package sdk

import (
	"math"
	"time"

	"wasmfleet.dev/sdk/internal/host"
)

// Cluster is an API server. The zero value is the one that the host runs against.
type Cluster struct{ address host.Cluster }

// SecretKey is one key of a Secret in the host's own cluster.
type SecretKey struct{ Namespace, Name, Key string }

// Endpoint is an API server whose credentials the host reads.
type Endpoint struct {
	URL   string
	Token SecretKey
	// CA is the system's roots if it is zero.
	CA SecretKey
	// ProxyURL is an http, https or socks5 URL.
	ProxyURL string
	// ProxyHeaders are sent to an HTTP proxy.
	ProxyHeaders map[string]string
	// InsecureSkipTLSVerify needs AllowInsecure in the [Connection].
	InsecureSkipTLSVerify bool
}

// NamedCluster is one from the host's --cluster flag, such as hub.
func NamedCluster(name string) Cluster { return Cluster{host.Cluster{Name: &name}} }

// KubeconfigCluster is the current context of a kubeconfig in a Secret. It needs a [Connection].
func KubeconfigCluster(secret SecretKey) Cluster {
	return Cluster{host.Cluster{Kubeconfig: (*host.SecretKey)(&secret)}}
}

// EndpointCluster is the API server at an endpoint. It needs a [Connection].
func EndpointCluster(e Endpoint) Cluster {
	options := mustEncode(struct {
		URL      string            `json:"proxyURL,omitempty"`
		Headers  map[string]string `json:"proxyHeaders,omitempty"`
		Insecure bool              `json:"insecureSkipTLSVerify,omitempty"`
	}{e.ProxyURL, e.ProxyHeaders, e.InsecureSkipTLSVerify})
	endpoint := host.Endpoint{URL: e.URL, Token: host.SecretKey(e.Token), CA: host.SecretKey(e.CA), Options: options}
	return Cluster{host.Cluster{Endpoint: &endpoint}}
}

// Resource is how a cluster serves a kind.
type Resource struct {
	Kind       Kind
	Plural     string
	Namespaced bool
	// Preferred is true of the best of the versions that serve this resource.
	Preferred bool
	Verbs     []string
}

// Discovery is what a cluster serves.
type Discovery struct {
	Resources []Resource
	// FailedGroups did not answer. Their kinds are unknown, not absent.
	FailedGroups []string
}

// Discover returns the last periodic discovery, and enqueues the key when that changes.
func (c Cluster) Discover() (Discovery, error) {
	found, err := host.Discover(c.address)
	discovery := Discovery{FailedGroups: found.FailedGroups}
	for _, resource := range found.Resources {
		discovery.Resources = append(discovery.Resources, resourceOf(resource))
	}
	return discovery, fromHost(err)
}

// Resolve looks up one kind. It asks the server afresh before it returns [ErrUnknownKind].
func (c Cluster) Resolve(kind Kind) (Resource, error) {
	resource, err := host.Resolve(c.address, host.Kind(kind))
	return resourceOf(resource), fromHost(err)
}

func resourceOf(r host.Resource) Resource {
	return Resource{Kind(r.Kind), r.Plural, r.Namespaced, r.Preferred, r.Verbs}
}

// Probe gets a path that a permission's NonResourceURLs has, such as /version. No HTTP status is an error.
func (c Cluster) Probe(path string, timeout time.Duration) (status int, body string, err error) {
	status, body, err = host.Probe(c.address, path, uint32(min(milliseconds(timeout), math.MaxUint32)))
	return status, body, fromHost(err)
}
