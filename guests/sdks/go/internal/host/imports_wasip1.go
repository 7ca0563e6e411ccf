package host

import (
	"sync"

	"wasmfleet.dev/sdk/internal/abi"
	points "wasmfleet.dev/sdk/internal/bindings/wasmfleet_guest_points"
	read "wasmfleet.dev/sdk/internal/bindings/wasmfleet_guest_read"
	report "wasmfleet.dev/sdk/internal/bindings/wasmfleet_guest_report"
	write "wasmfleet.dev/sdk/internal/bindings/wasmfleet_guest_write"
)

var answering sync.Mutex

// begin brackets a call that the host answers in the guest's memory. Without the lock, one goroutine could release
// an answer that another has yet to pick up.
func begin() (end func()) {
	answering.Lock()
	return func() {
		abi.Unpin()
		answering.Unlock()
	}
}

func Get(query Query, name string) (string, error) {
	defer begin()()
	object, err := lift(read.Get(query.lower(), text(name)))
	return object.Some(), err
}

func List(query Query, selector string) ([]string, error) {
	defer begin()()
	return lift(read.List(query.lower(), text(selector)))
}

func Discover(cluster Cluster) (Discovery, error) {
	defer begin()()
	discovery, err := lift(read.Discover(cluster.lower()))
	return Discovery{each(discovery.Resources, liftResource), discovery.FailedGroups}, err
}

func Resolve(cluster Cluster, kind Kind) (Resource, error) {
	defer begin()()
	resource, err := lift(read.Resolve(cluster.lower(), kind.lower()))
	return liftResource(resource), err
}

func Probe(cluster Cluster, path string, timeoutMs uint32) (int, string, error) {
	defer begin()()
	response, err := lift(read.Probe(cluster.lower(), text(path), timeoutMs))
	return int(response.Status), response.Body, err
}

func Submit(operations []Operation) []Written {
	defer begin()()
	return each(write.Submit(each(operations, Operation.lower)), func(r abi.Result[write.Written, write.Error]) Written {
		written, err := lift(r)
		return Written{written.Object.Some(), written.Changed, err}
	})
}

func Attached(point string) ([]Policy, error) {
	defer begin()()
	policies, err := lift(points.Attached(text(point)))
	return each(policies, func(p points.Policy) Policy { return Policy{p.Module, p.Name, p.Binding} }), err
}

func Consult(point, object, context string) (string, error) {
	defer begin()()
	return lift(points.Consult(text(point), text(object), text(context)))
}

func Log(level Level, message string, fields []Field) {
	report.Log(report.Level(level), text(message), each(fields, func(f Field) abi.Tuple2[string, string] {
		return abi.Tuple2[string, string]{F0: text(f.Key), F1: text(f.Value)}
	}))
}

func Event(cluster Cluster, reference string, warning bool, reason, message string) {
	subject := report.Subject{Cluster: cluster.lower(), Reference: text(reference)}
	report.Event(subject, warning, text(reason), text(message))
}

func Measure(metric string, labels []string, value float64) {
	report.Measure(text(metric), each(labels, text), value)
}
