package sdk

import "wasmfleet.dev/sdk/internal/document"

// Module is all that a guest is: its controllers and policies, and what they need.
type Module struct {
	Controllers []AnyController
	Policies    []AnyPolicy
	// Permissions, Connections and HTTP grant nothing: `wasmfleet deploy` shows them, and copies them into the Module.
	Permissions []Permission
	Connections []Connection
	HTTP        []HTTPRule
	// CRDs are CustomResourceDefinitions for the host to install, as YAML or JSON. Use go:embed.
	CRDs []string
	// Points are those that its controllers [Consult].
	Points  []Point
	Metrics []Metric
	// Overview has the kinds whose objects `wasmfleet status` shows.
	Overview []Kind
}

// Permission is something that a module needs, in RBAC's terms. The verbs get and list imply the watch. A controller
// needs list on its primary kind, and an Event needs create on events.
type Permission struct {
	// Cluster is a name from the host's --cluster flag, and Connection that of a [Connection]. With neither, it is
	// the host's own cluster.
	Cluster    string `json:"cluster,omitempty"`
	Connection string `json:"connection,omitempty"`
	// Namespaces is all of them if it is empty.
	Namespaces    []string `json:"namespaces,omitempty"`
	APIGroups     []string `json:"apiGroups,omitempty"`
	Resources     []string `json:"resources,omitempty"`
	ResourceNames []string `json:"resourceNames,omitempty"`
	// NonResourceURLs are for [Cluster.Probe], with the verb get.
	NonResourceURLs []string `json:"nonResourceURLs,omitempty"`
	// Points are for [Consult], with no verb.
	Points []string `json:"points,omitempty"`
	Verbs  []string `json:"verbs,omitempty"`
}

// Connection lets the host reach remote clusters with credentials from Secrets, which the guest never sees.
type Connection struct {
	Name string `json:"name"`
	// Namespaces and SecretNames narrow it from any Secret outside the host's namespace.
	Namespaces  []string `json:"namespaces,omitempty"`
	SecretNames []string `json:"secretNames,omitempty"`
	Keys        []string `json:"keys"`
	// Servers are such as https://*.example.com:6443.
	Servers []string `json:"servers"`
	// AllowInsecure permits plain HTTP, and TLS without its checks.
	AllowInsecure bool `json:"allowInsecure,omitempty"`
}

// HTTPRule allows requests with net/http, which the host sends. Only the Module can add credentials to it.
type HTTPRule struct {
	// URLs are prefixes, such as https://dns.example.com/v1/.
	URLs    []string `json:"urls"`
	Methods []string `json:"methods"`
}

func (m Module) describe() (string, error) {
	description := struct {
		Controllers []any        `json:"controllers,omitempty"`
		Policies    []string     `json:"policies,omitempty"`
		Attachments []attachment `json:"attachments,omitempty"`
		Permissions []Permission `json:"permissions,omitempty"`
		Connections []Connection `json:"connections,omitempty"`
		HTTP        []HTTPRule   `json:"http,omitempty"`
		CRDs        []string     `json:"crds,omitempty"`
		Points      []Point      `json:"points,omitempty"`
		Metrics     []Metric     `json:"metrics,omitempty"`
		Overview    []Kind       `json:"overview,omitempty"`
	}{nil, nil, nil, m.Permissions, m.Connections, m.HTTP, m.CRDs, m.Points, m.Metrics, m.Overview}
	for _, controller := range m.Controllers {
		described, err := controller.describe()
		if err != nil {
			return "", err
		}
		description.Controllers = append(description.Controllers, described)
	}
	for _, policy := range m.Policies {
		attachments, err := policy.describe()
		if err != nil {
			return "", err
		}
		description.Policies = append(description.Policies, policy.name())
		description.Attachments = append(description.Attachments, attachments...)
	}
	return document.Encode(description)
}
