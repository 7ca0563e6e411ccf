package main

import (
	"maps"
	"os"
	"strings"
	"testing"
	"testing/fstest"
	"time"
)

// enter makes a folder with these files the current one.
func enter(t *testing.T, files map[string]string) {
	t.Helper()
	tree := fstest.MapFS{}
	for name, text := range files {
		tree[name] = &fstest.MapFile{Data: []byte(text)}
	}
	t.Chdir(t.TempDir())
	if err := os.CopyFS(".", tree); err != nil {
		t.Fatal(err)
	}
}

func TestAnArgumentReplacesItsDefault(t *testing.T) {
	for _, c := range []struct{ file, given, want string }{
		{"other", "", "object crd rbac:roleName=manager-role"},
		{"other", "crd:maxDescLen=0 webhook", "crd:maxDescLen=0 webhook object rbac:roleName=manager-role"},
		{headerFile, "rbac:roleName=r", time.Now().Format(`rbac:roleName=r object:headerFile="hack/boilerplate.go.txt",year="2006" crd`)},
		{headerFile, "object", "object crd rbac:roleName=manager-role"},
	} {
		enter(t, map[string]string{c.file: ""})
		if got := strings.Join(withDefaults(strings.Fields(c.given)), " "); got != c.want {
			t.Errorf("%q beside %s gave %q", c.given, c.file, got)
		}
	}
}

func TestOnlyGeneratedFilesGoWithTheirSource(t *testing.T) {
	enter(t, map[string]string{
		"fresh/kept.yaml": "new",
		"out/kept.yaml":   generatedMark,
		"out/gone.yaml":   generatedMark,
		"out/mine.yaml":   "mine",
		"out/role.yaml":   "rules",
	})
	if err := updateCRDs("fresh", "out"); err != nil {
		t.Fatal(err)
	}
	if err := updateRoles("missing", "out"); err != nil {
		t.Fatal(err)
	}
	got, err := readFolder("out")
	want := map[string]string{"kept.yaml": "new", "mine.yaml": "mine", "role.yaml": noRoles}
	if err != nil || !maps.EqualFunc(got, want, func(a []byte, b string) bool { return string(a) == b }) {
		t.Errorf("got %q, %v", got, err)
	}
}
