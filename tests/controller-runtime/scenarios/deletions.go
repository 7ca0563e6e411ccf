package scenarios

import (
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The test runs no garbage collector, so the finalizer that a propagation policy adds stays to be seen.
func deleting(r *run) {
	widget := r.widget("deleted", "", nil)
	r.fails("delete another uid", r.Delete(r.ctx, widget, client.Preconditions{UID: new(types.UID("another"))}), apierrors.IsConflict)
	r.fails("delete an empty uid", r.Delete(r.ctx, widget, client.Preconditions{UID: new(types.UID(""))}), anyError)
	r.fails("delete another version", r.Delete(r.ctx, widget, client.Preconditions{ResourceVersion: new("1")}), apierrors.IsConflict)
	r.ok("delete in a dry run", r.Delete(r.ctx, widget, client.DryRunAll))
	r.stored("after the refusals", widget)
	r.ok("delete", r.Delete(r.ctx, widget), widget)
	r.stored("after the deletion", widget)
	r.refused("delete again", r.Delete(r.ctx, widget), apierrors.IsNotFound)
	r.widget("deleted", "", nil)
	r.ok("delete a later object of the name", r.Delete(r.ctx, widget))
	r.widget("deleted", "", nil)
	r.ok("delete metadata", r.Delete(r.ctx, r.widgetMetadata("deleted")))
	r.widget("deleted", "", nil)
	r.ok("delete unstructured", r.Delete(r.ctx, r.unstructuredWidget("deleted", nil)))
	r.stored("after all deletions", widget)

	for name, options := range orderly(map[string][]client.DeleteOption{
		"background": {client.PropagationPolicy(metav1.DeletePropagationBackground)},
		"default":    nil,
		"foreground": {client.PropagationPolicy(metav1.DeletePropagationForeground)},
		"orphan":     {client.PropagationPolicy(metav1.DeletePropagationOrphan)},
	}) {
		// A Job is the kind whose default is to orphan.
		job := &batchv1.Job{ObjectMeta: r.meta(name)}
		job.Spec.Template.Spec = podSpec()
		r.ok("create a Job", r.Create(r.ctx, job))
		r.ok("delete with the propagation "+name, r.Delete(r.ctx, job, options...))
		err := r.live.Get(r.ctx, r.key(name), job)
		r.ok("what holds the Job", client.IgnoreNotFound(err), err == nil, job.Finalizers)
	}

	pod := r.pod("graceful")
	r.ok("delete with a grace period", r.Delete(r.ctx, pod, client.GracePeriodSeconds(7)))
	err := r.live.Get(r.ctx, r.key("graceful"), pod)
	r.ok("the grace period", err, pod.DeletionGracePeriodSeconds)
	r.ok("delete with no grace period", r.Delete(r.ctx, pod, client.GracePeriodSeconds(0)))
	r.stored("after no grace period", pod)
}

func podSpec() corev1.PodSpec {
	return corev1.PodSpec{
		Containers:         []corev1.Container{{Name: "a", Image: "a:1"}},
		RestartPolicy:      corev1.RestartPolicyNever,
		ServiceAccountName: "runner",
	}
}

// pod creates one that is bound to a node, since only those get a grace period.
func (r *run) pod(name string) *corev1.Pod {
	account := &corev1.ServiceAccount{ObjectMeta: r.meta("runner")}
	r.ok("create the ServiceAccount", client.IgnoreAlreadyExists(r.Create(r.ctx, account)))
	pod := &corev1.Pod{ObjectMeta: r.meta(name), Spec: podSpec()}
	pod.Spec.NodeName = "absent"
	r.ok("create "+name, r.Create(r.ctx, pod))
	return pod
}

func deletingAll(r *run) {
	set := client.MatchingLabels{"set": "all"}
	for _, name := range []string{"all-1", "all-2", "all-3", "all-4"} {
		configMap := r.configMap(name, nil)
		configMap.Labels = map[string]string{"set": "all", "name": name}
		r.ok("create "+name, r.Create(r.ctx, configMap))
	}
	here := client.InNamespace(r.namespace)
	deleteAll := func(step string, opts ...client.DeleteAllOfOption) {
		r.ok("delete all "+step, r.DeleteAllOf(r.ctx, &corev1.ConfigMap{}, append(opts, here)...))
		left := &corev1.ConfigMapList{}
		err := r.live.List(r.ctx, left, here, set)
		r.ok("what is left", err, namesIn(left))
	}
	r.fails("delete all in no namespace", r.DeleteAllOf(r.ctx, &corev1.ConfigMap{}, set), apierrors.IsMethodNotSupported)
	deleteAll("in a dry run", set, client.DryRunAll)
	deleteAll("of none", client.MatchingLabels{"set": "none"})
	deleteAll("by a label", client.MatchingLabels{"name": "all-1"})
	deleteAll("by a field", client.MatchingFields{"metadata.name": "all-2"})
	deleteAll("of several", set)
	r.stored("one that was not selected", r.configMap("made", nil))
}
