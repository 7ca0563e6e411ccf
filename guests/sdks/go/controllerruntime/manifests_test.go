package controllerruntime

import (
	"fmt"
	"slices"
	"testing"
	"testing/fstest"
)

func TestManifestsBecomeCRDsAndPermissions(t *testing.T) {
	const crd = "kind: CustomResourceDefinition\nspec: {group: a.test, names: {kind: A}}\n"
	role := func(rule string) string { return "kind: ClusterRole\nrules: [{" + rule + "}]\n" }
	pods := func(verbs string) string { return role("apiGroups: [g], resources: [pods], verbs: [" + verbs + "]") }
	for _, c := range []struct {
		name, text string
		want       []string
		err        string
	}{
		{"a.yaml", "---\n" + crd + "---\n# Nothing.\n---\n" + pods("get"), []string{"A.a.test", `[] ["g"] [pods] [] [get]`}, ""},
		{"a.json", `{"kind": "CustomResourceDefinition", "spec": {"names": {"kind": "B"}}}`, []string{"B"}, ""},
		{"comment.yaml", "# The project has no markers.\n", nil, ""},
		{"notes.txt", "kind: Pod", nil, ""},
		{"list.yml", pods("watch, list, get"), []string{`[] ["g"] [pods] [] [get list watch]`}, ""},
		{"list.yaml", pods("list"), []string{`[] ["g"] [pods] [] [get list]`}, ""},
		{"collection.yaml", pods("deletecollection"), []string{`[] ["g"] [pods] [] [delete list]`}, ""},
		{
			"role.yaml", "kind: Role\nmetadata: {namespace: ns}\nrules: [{resources: [pods], resourceNames: [p], verbs: ['*']}]",
			[]string{`[ns] [] [pods] [p] [*]`}, "",
		},
		{
			"events.yaml", role("apiGroups: [events.k8s.io], resources: [events], verbs: [create]"),
			[]string{`[] ["events.k8s.io"] [events] [] [create]`, `[] [""] [events] [] [create]`}, "",
		},
		{
			"reading-events.yaml", role("apiGroups: [events.k8s.io], resources: [events], verbs: [get]"),
			[]string{`[] ["events.k8s.io"] [events] [] [get]`}, "",
		},
		{"verb.yaml", pods("impersonate"), nil, `verb.yaml: a Module cannot be granted the verb "impersonate" on pods`},
		{"role.yaml", "kind: Role\nmetadata: {name: r}", nil, "the Role r names no namespace"},
		{"pod.yaml", "kind: Pod", nil, `pod.yaml: the kind "Pod" is no`},
		{"broken.yaml", "kind: [", nil, "broken.yaml: "},
	} {
		found, err := readManifests(fstest.MapFS{"config/" + c.name: {Data: []byte(c.text)}})
		var got []string
		for i := range found.crds {
			got = append(got, found.kinds[i].String())
		}
		for _, p := range found.permissions {
			got = append(got, fmt.Sprintf("%v %q %v %v %v", p.Namespaces, p.APIGroups, p.Resources, p.ResourceNames, p.Verbs))
		}
		if !fails(err, c.err) || !slices.Equal(got, c.want) {
			t.Errorf("%s gave %v, %v", c.name, got, err)
		}
	}
}
