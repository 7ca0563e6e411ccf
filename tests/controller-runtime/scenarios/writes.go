package scenarios

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func creating(r *run) {
	made := r.configMap("made", map[string]string{"text": "<é> &  "})
	r.ok("create", r.Create(r.ctx, made, client.FieldOwner("maker")), made)
	r.managers("after the creation", made)
	r.refused("create again", r.Create(r.ctx, r.configMap("made", nil)), apierrors.IsAlreadyExists)
	r.refused("create a bad name", r.Create(r.ctx, r.configMap("Bad", nil)), apierrors.IsInvalid)
	r.refused("create with no name", r.Create(r.ctx, r.configMap("", nil)), apierrors.IsInvalid)
	homeless := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "absent", Name: "a"}}
	r.refused("create in an absent namespace", r.Create(r.ctx, homeless), apierrors.IsNotFound)
	homeless.Namespace = ""
	r.fails("create in no namespace", r.Create(r.ctx, homeless), anyError)
	r.fails("create metadata", r.Create(r.ctx, r.widgetMetadata("partial")), anyError)

	generated := r.configMap("", nil)
	generated.GenerateName = "made-"
	err := r.Create(r.ctx, generated)
	r.ok("create a generated name", err, strings.HasPrefix(generated.Name, "made-"), len(generated.Name))
	dry := &Widget{ObjectMeta: r.meta("dry")}
	r.ok("create in a dry run", r.Create(r.ctx, dry, client.DryRunAll), dry)
	r.stored("after the dry run", dry)
	mistyped := r.configMap("mistyped", nil)
	mistyped.Kind, mistyped.APIVersion = "Secret", "v1"
	r.ok("create with a wrong TypeMeta", r.Create(r.ctx, mistyped), mistyped)

	loose := r.unstructuredWidget("loose", map[string]any{"size": int64(2), "unknown": true})
	r.refused("create strictly", r.Create(r.ctx, loose, client.FieldValidation("Strict")), apierrors.IsBadRequest)
	r.ok("create unstructured", r.Create(r.ctx, loose), loose)
	r.refused("create invalid", r.Create(r.ctx, r.unstructuredWidget("small", map[string]any{"size": int64(-1)})), apierrors.IsInvalid)

	class := &schedulingv1.PriorityClass{ObjectMeta: r.meta(r.namespace), Value: 7}
	r.ok("create cluster-scoped with a namespace", r.Create(r.ctx, class), class)
	r.ok("delete cluster-scoped", r.Delete(r.ctx, class))
}

// managers notes who manages the object's fields.
func (r *run) managers(step string, obj client.Object) {
	found := obj.DeepCopyObject().(client.Object)
	err := r.live.Get(r.ctx, client.ObjectKeyFromObject(obj), found)
	managers := map[string]any{}
	for _, entry := range found.GetManagedFields() {
		managers[entry.Manager+" "+string(entry.Operation)+" "+entry.Subresource] = entry.FieldsV1
	}
	r.ok("the managers "+step, err, managers)
}

func updating(r *run) {
	widget := r.widget("updated", "red", nil)
	stale := widget.DeepCopy()
	widget.Spec.Colour = ""
	r.ok("update", r.Update(r.ctx, widget), widget)
	version := widget.ResourceVersion
	err := r.Update(r.ctx, widget)
	r.ok("update nothing", err, widget.ResourceVersion == version)
	r.refused("update a stale object", r.Update(r.ctx, stale), apierrors.IsConflict)
	r.ok("a failed update leaves the object", nil, stale)

	fresh := &Widget{ObjectMeta: r.meta("updated")}
	fresh.Spec.Size = 3
	r.fails("update a custom resource with no version", r.Update(r.ctx, fresh), apierrors.IsInvalid)
	fresh.ResourceVersion = version
	r.ok("update with no uid", r.Update(r.ctx, fresh), fresh)
	fresh.Spec.Size = 4
	r.ok("update in a dry run", r.Update(r.ctx, fresh, client.DryRunAll), fresh)
	r.stored("after the dry run", fresh)
	fresh.UID = "another"
	r.fails("update with another uid", r.Update(r.ctx, fresh), apierrors.IsConflict)

	blind := r.configMap("made", map[string]string{"new": "data"})
	r.ok("update a built-in kind with no version", r.Update(r.ctx, blind), blind)
	r.refused("update absent", r.Update(r.ctx, r.configMap("absent", nil)), apierrors.IsNotFound)
	r.fails("update metadata", r.Update(r.ctx, r.widgetMetadata("updated")), anyError)

	loose := r.unstructuredWidget("updated", nil)
	r.ok("get for an update", r.Get(r.ctx, r.key("updated"), loose))
	loose.SetLabels(map[string]string{"by": "unstructured"})
	r.ok("update unstructured", r.Update(r.ctx, loose), loose)
}

// deployment creates one that has no Pods.
func (r *run) deployment(name string) *appsv1.Deployment {
	labels := map[string]string{"app": name}
	deployment := &appsv1.Deployment{ObjectMeta: r.meta(name), Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a:1"}, {Name: "b", Image: "b:1"}}},
		},
	}}
	r.ok("create "+name, r.Create(r.ctx, deployment), deployment)
	return deployment
}

func patching(r *run) {
	widget := r.widget("patched", "red", map[string]string{"old": "label"})
	stale := widget.DeepCopy()
	widget.Labels, widget.Spec.Size = nil, 2
	r.ok("merge patch", r.Patch(r.ctx, widget, client.MergeFrom(stale)), widget)
	edited := stale.DeepCopy()
	edited.Spec.Colour = "blue"
	locked := client.MergeFromWithOptions(stale, client.MergeFromWithOptimisticLock{})
	r.refused("merge patch with a lock", r.Patch(r.ctx, edited, locked), apierrors.IsConflict)
	r.ok("merge patch of a stale object", r.Patch(r.ctx, edited, client.MergeFrom(stale)), edited)

	raw := func(patchType types.PatchType, text string) client.Patch {
		return client.RawPatch(patchType, []byte(text))
	}
	r.ok("JSON patch", r.Patch(r.ctx, widget, raw(types.JSONPatchType, `[{"op":"remove","path":"/spec/size"}]`)), widget)
	failing := raw(types.JSONPatchType, `[{"op":"test","path":"/spec/colour","value":"red"}]`)
	r.refused("JSON patch with a failing test", r.Patch(r.ctx, widget, failing), apierrors.IsInvalid)
	r.fails("a patch that is no JSON", r.Patch(r.ctx, widget, raw(types.MergePatchType, "{")), apierrors.IsBadRequest)
	r.refused("strategic patch of a custom resource", r.Patch(r.ctx, widget, raw(types.StrategicMergePatchType, "{}")), apierrors.IsUnsupportedMediaType)
	r.refused("patch absent", r.Patch(r.ctx, &Widget{ObjectMeta: r.meta("absent")}, raw(types.MergePatchType, "{}")), apierrors.IsNotFound)
	r.fails("force a merge patch", r.Patch(r.ctx, widget, raw(types.MergePatchType, "{}"), client.ForceOwnership), anyError)
	r.ok("patch in a dry run", r.Patch(r.ctx, widget, raw(types.MergePatchType, `{"spec":{"size":9}}`), client.DryRunAll), widget)
	r.stored("after the dry run", widget)

	label := raw(types.MergePatchType, `{"metadata":{"labels":{"new":"label"}}}`)
	partial, loose := r.widgetMetadata("patched"), r.unstructuredWidget("patched", nil)
	r.ok("patch metadata", r.Patch(r.ctx, partial, label), partial)
	r.ok("patch unstructured", r.Patch(r.ctx, loose, label), loose)

	deployment := r.deployment("patched")
	before := deployment.DeepCopy()
	deployment.Spec.Template.Spec.Containers[1].Image = "b:2"
	r.ok("strategic patch", r.Patch(r.ctx, deployment, client.StrategicMergeFrom(before)), deployment)
}

func applying(r *run) {
	configuration := func(data map[string]string) *corev1ac.ConfigMapApplyConfiguration {
		return corev1ac.ConfigMap("applied", r.namespace).WithData(data)
	}
	first := configuration(map[string]string{"a": "1", "b": "1"})
	r.ok("apply", r.Apply(r.ctx, first, client.FieldOwner("one")), first)
	second := configuration(map[string]string{"a": "2"})
	r.refused("apply another's field", r.Apply(r.ctx, second, client.FieldOwner("two")), apierrors.IsConflict)
	r.ok("apply with force", r.Apply(r.ctx, second, client.FieldOwner("two"), client.ForceOwnership), second)
	third := configuration(map[string]string{"c": "1"})
	r.ok("apply fewer fields", client.WithFieldOwner(r.Client, "one").Apply(r.ctx, third), third)
	dry := configuration(nil)
	r.ok("apply in a dry run", r.Apply(r.ctx, dry, client.FieldOwner("one"), client.DryRunAll), dry)
	r.managers("after the applies", r.configMap("applied", nil))

	loose := r.unstructuredWidget("applied", map[string]any{"size": int64(1)})
	r.ok("apply unstructured", r.Apply(r.ctx, client.ApplyConfigurationFromUnstructured(loose), client.FieldOwner("one")), loose)
	typed := &Widget{ObjectMeta: r.meta("applied")}
	typed.SetGroupVersionKind(widgetKind)
	typed.Spec.Size = 2
	//lint:ignore SA1019 Reconcilers still use it.
	r.ok("apply as a patch", r.Patch(r.ctx, typed, client.Apply, client.FieldOwner("two"), client.ForceOwnership), typed)
	yaml := "apiVersion: comparison.wasmfleet.dev/v1\nkind: Widget\nmetadata: {name: applied}\nspec: {colour: red}\n"
	r.ok("apply YAML", r.Patch(r.ctx, typed, client.RawPatch(types.ApplyPatchType, []byte(yaml)), client.FieldOwner("three")), typed)
	r.managers("of the Widget", typed)
}
