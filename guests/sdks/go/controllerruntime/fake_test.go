package controllerruntime

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"wasmfleet.dev/sdk/internal/host"
)

// fakeHost records calls. Whether the real host does as it is asked is for the comparison with the real client.
type fakeHost struct {
	// objects answer every list, and the first of them every get.
	objects []string
	// refusal answers every write.
	refusal error

	reads  []host.Query
	writes []host.Operation
	events []string
}

// newFake returns a Manager over a fakeHost, whose role has these verbs on ConfigMaps.
func newFake(t *testing.T, verbs string, objects ...string) (*Manager, *fakeHost) {
	t.Helper()
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	role := fmt.Sprintf(`kind: ClusterRole
rules: [{apiGroups: [""], resources: [configmaps], verbs: [%s]}]`, verbs)
	m, f := NewManager(scheme, fstest.MapFS{"role.yaml": {Data: []byte(role)}}), &fakeHost{objects: objects}
	if _, err := m.Module(); err != nil {
		t.Fatal(err)
	}
	m.cluster.host.resolve = func(_ host.Cluster, kind host.Kind) (host.Resource, error) {
		plural := strings.ToLower(kind.Kind) + "s"
		return host.Resource{Kind: kind, Plural: plural, Namespaced: kind.Kind != "Node", Verbs: []string{"watch"}}, nil
	}
	m.cluster.host.get = func(query host.Query, _ string) (string, error) {
		if f.reads = append(f.reads, query); len(f.objects) == 0 {
			return "", nil
		}
		return f.objects[0], nil
	}
	m.cluster.host.list = func(query host.Query, _ string) ([]string, error) {
		f.reads = append(f.reads, query)
		return f.objects, nil
	}
	m.cluster.host.submit = func(operations []host.Operation) (answers []host.Written) {
		f.writes = append(f.writes, operations...)
		for _, operation := range operations {
			answers = append(answers, host.Written{Object: operation.Body, Err: f.refusal})
		}
		return answers
	}
	m.cluster.host.event = func(_ host.Cluster, _ string, isWarning bool, reason, message string) {
		f.events = append(f.events, fmt.Sprint(isWarning, " ", reason, " ", message))
	}
	return m, f
}

func configMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}}
}

func stored(name, colour string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "data": {"colour": %q},
		"metadata": {"namespace": "ns", "name": %q, "uid": "uid-%[2]s"}}`, colour, name)
}

// fails reports whether err has this text. An empty text stands for no error.
func fails(err error, text string) bool {
	if text == "" {
		return err == nil
	}
	return err != nil && strings.Contains(err.Error(), text)
}
