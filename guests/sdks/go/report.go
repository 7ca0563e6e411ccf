package sdk

import (
	"cmp"

	"wasmfleet.dev/sdk/internal/host"
)

// Normal posts a Normal Event about the object. It needs the verb create on events in the object's namespace, or else
// in default. Post it after the write that it tells of, or a conflict will have it repeated.
func (a API[T]) Normal(object *T, reason, message string) {
	host.Event(a.query.Cluster, a.reference(object), false, reason, message)
}

// Warning is [API.Normal] for a Warning Event.
func (a API[T]) Warning(object *T, reason, message string) {
	host.Event(a.query.Cluster, a.reference(object), true, reason, message)
}

func (a API[T]) reference(object *T) string {
	meta := MetaOf(object)
	return mustEncode(struct {
		Kind
		Namespace string `json:"namespace,omitempty"`
		Name      string `json:"name"`
		UID       string `json:"uid,omitempty"`
	}{a.Kind(), cmp.Or(meta.Namespace, a.query.Namespace), meta.Name, meta.UID})
}

// Metric is a Prometheus metric, served under exactly its name. Declare it in the [Module].
type Metric struct {
	Name   string     `json:"name"`
	Type   MetricType `json:"type"`
	Help   string     `json:"help"`
	Labels []string   `json:"labels,omitempty"`
	// Buckets are a histogram's upper bounds.
	Buckets []float64 `json:"buckets,omitempty"`
	// OnePerKey is for a gauge whose labels carry a state: a key's new series replaces the one that it set before.
	OnePerKey bool `json:"onePerKey,omitempty"`
}

// MetricType says what [Metric.Measure] does.
type MetricType string

const (
	// Counter is added to.
	Counter MetricType = "counter"
	// Gauge is set. A series goes when the key that set it does.
	Gauge MetricType = "gauge"
	// Histogram is sampled.
	Histogram MetricType = "histogram"
)

// Measure takes one value for each of the metric's labels.
func (m Metric) Measure(value float64, labels ...string) { host.Measure(m.Name, labels, value) }
