package controllerruntime

import (
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"wasmfleet.dev/sdk/internal/host"
)

func TestAKindIsUnknownOnlyIfItsGroupAnswers(t *testing.T) {
	m, _ := newFake(t, "get")
	m.cluster.host.discover = func(host.Cluster) (host.Discovery, error) {
		return host.Discovery{FailedGroups: []string{"down"}, Resources: []host.Resource{
			{Kind: host.Kind{APIVersion: "up/v2beta1", Kind: "A"}, Plural: "as"},
			{Kind: host.Kind{APIVersion: "up/v1", Kind: "A"}, Plural: "as"},
		}}, nil
	}
	for _, c := range []struct {
		kind, version string
		isUnknown     bool
	}{{"A.up", "v1", false}, {"B.up", "", true}, {"A.down", "", false}} {
		mapping, err := m.GetRESTMapper().RESTMapping(schema.ParseGroupKind(c.kind))
		if meta.IsNoMatchError(err) != c.isUnknown || (err == nil) != (c.version != "") ||
			err == nil && mapping.Resource.Version != c.version {
			t.Errorf("%s gave %+v, %v", c.kind, mapping, err)
		}
	}
}
