package controllerruntime

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"wasmfleet.dev/sdk"
	"wasmfleet.dev/sdk/internal/host"
)

type call func(context.Context, client.Client) error

func creating(opts ...client.CreateOption) call {
	return func(ctx context.Context, c client.Client) error { return c.Create(ctx, configMap("a"), opts...) }
}

func patching(kind types.PatchType, text string, opts ...client.PatchOption) call {
	return func(ctx context.Context, c client.Client) error {
		return c.Patch(ctx, configMap("a"), client.RawPatch(kind, []byte(text)), opts...)
	}
}

func deleting(opts ...client.DeleteOption) call {
	return func(ctx context.Context, c client.Client) error { return c.Delete(ctx, configMap("a"), opts...) }
}

func deletingAll(opts ...client.DeleteAllOfOption) call {
	return func(ctx context.Context, c client.Client) error { return c.DeleteAllOf(ctx, configMap(""), opts...) }
}

func TestOptionsReachTheHost(t *testing.T) {
	const byDefault = `{"defaultPropagation":true}`
	update := func(ctx context.Context, c client.Client) error { return c.Status().Update(ctx, configMap("a")) }
	for i, c := range []struct {
		call call
		// Its Body is a part of the one sent.
		want host.Operation
	}{
		{creating(client.FieldOwner("me")), host.Operation{FieldManager: "me", Body: `"kind":"ConfigMap"`}},
		{creating(client.DryRunAll, client.FieldValidation("Strict")), host.Operation{Options: `{"dryRun":true,"strict":true}`}},
		{creating(client.FieldValidation("Warn")), host.Operation{}},
		{update, host.Operation{Change: host.Replace, Subresource: "status", Body: `"uid":"uid-a","resourceVersion":"0"`}},
		{patching(types.MergePatchType, "{}"), host.Operation{Change: host.MergePatch}},
		{patching(types.StrategicMergePatchType, "{}"), host.Operation{Change: host.StrategicPatch}},
		{patching(types.ApplyYAMLPatchType, "a: b", client.ForceOwnership), host.Operation{Change: host.Apply, Force: true, Body: `{"a":"b"}`}},
		{deleting(), host.Operation{Change: host.Delete, Options: byDefault}},
		{
			deleting(client.PropagationPolicy("Orphan"), client.GracePeriodSeconds(0)),
			host.Operation{Change: host.Delete, Options: `{"gracePeriodSeconds":0}`, Deletion: host.Deletion{Propagation: host.Orphan}},
		},
		{
			deleting(client.Preconditions{UID: new(types.UID("u")), ResourceVersion: new("7")}),
			host.Operation{Change: host.Delete, Options: byDefault, Deletion: host.Deletion{UID: "u", ResourceVersion: "7"}},
		},
		{deletingAll(client.InNamespace("ns")), host.Operation{Change: host.Delete, Options: byDefault, Deletion: host.Deletion{UID: "uid-a"}}},
	} {
		m, f := newFake(t, "get", stored("a", "red"))
		if err := c.call(t.Context(), m.GetClient()); err != nil || len(f.writes) != 1 {
			t.Fatalf("case %d sent %+v, and gave %v", i, f.writes, err)
		}
		got, want := f.writes[0], c.want
		want.Kind, want.Namespace, want.Name, want.Fields = host.Kind{APIVersion: "v1", Kind: "ConfigMap"}, "ns", "a", got.Fields
		if strings.Contains(got.Body, want.Body) {
			want.Body = got.Body
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("case %d sent %+v", i, got)
		}
	}
}

func TestARefusedWriteIsNotSent(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for want, call := range map[string]call{
		"dryRun must be":           creating(&client.CreateOptions{DryRun: []string{"Some"}}),
		"fieldValidation must be":  creating(client.FieldValidation("strict")),
		"cannot send a patch":      patching(types.ApplyCBORPatchType, ""),
		"only a server-side apply": patching(types.MergePatchType, "{}", client.ForceOwnership),
		"neither JSON nor YAML":    patching(types.ApplyYAMLPatchType, "a: ["),
		"propagationPolicy must":   deleting(client.PropagationPolicy("Later")),
		"uid is empty":             deleting(client.Preconditions{UID: new(types.UID(""))}),
		"resourceVersion is empty": deleting(client.Preconditions{ResourceVersion: new("")}),
		"needs client.InNamespace": deletingAll(),
		"context canceled":         func(_ context.Context, c client.Client) error { return creating()(cancelled, c) },
	} {
		m, f := newFake(t, "get", stored("a", "red"))
		if err := call(t.Context(), m.GetClient()); !fails(err, want) || len(f.writes) != 0 {
			t.Errorf("%s: sent %+v, and gave %v", want, f.writes, err)
		}
	}
}

func TestDeleteAllOfIgnoresOnlyObjectsThatHaveGone(t *testing.T) {
	for refusal, isIgnored := range map[*host.Error]bool{
		{Case: host.API, Code: 404, Reason: "NotFound"}: true,
		{Case: host.API, Code: 409, Reason: "Conflict"}: true,
		{Case: host.Denied}:                             false,
	} {
		m, f := newFake(t, "get", stored("a", "red"))
		f.refusal = refusal
		if err := deletingAll(client.InNamespace("ns"))(t.Context(), m.GetClient()); errors.Is(err, sdk.ErrDenied) == isIgnored || isIgnored && err != nil {
			t.Errorf("%+v gave %v", *refusal, err)
		}
	}
}

func TestAClusterScopedObjectLosesItsNamespace(t *testing.T) {
	m, f := newFake(t, "get")
	err := m.GetClient().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "a"}})
	if err != nil || f.writes[0].Namespace != "" || strings.Contains(f.writes[0].Body, `"ns"`) {
		t.Errorf("sent %+v, and gave %v", f.writes, err)
	}
}

func TestWritingAnOwnedObjectTracksIt(t *testing.T) {
	for name, c := range map[string]struct {
		verbs, owner string
		refusal      error
		options      []client.CreateOption
		isUntracked  bool
		reads        int
	}{
		"created":              {verbs: "list, watch", owner: "owner", reads: 1},
		"there already":        {verbs: "'*'", owner: "owner", refusal: &host.Error{Code: 409, Reason: "AlreadyExists"}, reads: 1},
		"refused":              {verbs: "'*'", owner: "owner", refusal: &host.Error{Case: host.Refused}},
		"another's":            {verbs: "'*'", owner: "other"},
		"no marker to watch":   {verbs: "get, create", owner: "owner"},
		"a dry run":            {verbs: "'*'", owner: "owner", options: []client.CreateOption{client.DryRunAll}},
		"an untracked context": {verbs: "'*'", owner: "owner", isUntracked: true},
	} {
		m, f := newFake(t, c.verbs)
		f.refusal = c.refusal
		_, err := run(t, m, Controller{}, "", func(ctx context.Context) (reconcile.Result, error) {
			if c.isUntracked {
				ctx = Untracked(ctx)
			}
			owned := configMap("a")
			owned.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: c.owner}}
			// The second write must not read again.
			return reconcile.Result{}, errors.Join(m.GetClient().Create(ctx, owned, c.options...), m.GetClient().Create(ctx, owned, c.options...))
		})
		if (err == nil) != (c.refusal == nil) || len(f.reads) != c.reads || c.reads > 0 && f.reads[0].Mode != host.Tracked {
			t.Errorf("%s: read %+v, and gave %v", name, f.reads, err)
		}
	}
}

func TestQuietWritesAreTheCreatesAndUpdates(t *testing.T) {
	update := func(ctx context.Context, c client.Client) error { return c.Update(ctx, configMap("a")) }
	for _, isQuiet := range []bool{false, true} {
		m, f := newFake(t, "", stored("a", "red"))
		_, err := run(t, m, Controller{QuietWrites: isQuiet}, "", func(ctx context.Context) (reconcile.Result, error) {
			var errs []error
			for _, write := range []call{creating(), update, creating(client.DryRunAll), patching(types.MergePatchType, "{}")} {
				errs = append(errs, write(ctx, m.GetClient()))
			}
			return reconcile.Result{}, errors.Join(errs...)
		})
		var got []bool
		for _, write := range f.writes {
			got = append(got, strings.Contains(write.Options, `"quiet":true`))
		}
		if want := []bool{isQuiet, isQuiet, false, false}; err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %v and %v, want %v", got, err, want)
		}
	}
}
