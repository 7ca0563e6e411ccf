package scenarios

import (
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	appsv1ac "k8s.io/client-go/applyconfigurations/apps/v1"
	autoscalingv1ac "k8s.io/client-go/applyconfigurations/autoscaling/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func statuses(r *run) {
	widget := r.widget("status", "red", nil)
	stale := widget.DeepCopy()
	widget.Spec.Colour, widget.Status.Phase = "ignored", "One"
	r.ok("update the status", r.Status().Update(r.ctx, widget), widget)
	r.refused("update a stale status", r.Status().Update(r.ctx, stale), apierrors.IsConflict)
	widget.Status.Phase = "Ignored"
	r.ok("update the status through the object", r.Update(r.ctx, widget), widget)
	before := widget.DeepCopy()
	widget.Status.Phase = "Two"
	r.ok("patch the status", r.Status().Patch(r.ctx, widget, client.MergeFrom(before)), widget)
	widget.Status.Phase = "Dry"
	r.ok("update the status in a dry run", r.Status().Update(r.ctx, widget, client.DryRunAll), widget)

	loose := r.unstructuredWidget("status", nil)
	loose.Object["status"] = map[string]any{"phase": "Three"}
	delete(loose.Object, "spec")
	configuration := client.ApplyConfigurationFromUnstructured(loose)
	r.ok("apply the status", r.Status().Apply(r.ctx, configuration, client.FieldOwner("one"), client.ForceOwnership), loose)
	found := &Widget{}
	r.ok("get the status", r.SubResource("status").Get(r.ctx, widget, found), found)

	r.ok("delete the object", r.Delete(r.ctx, widget))
	r.refused("update an absent status", r.Status().Update(r.ctx, found), apierrors.IsNotFound)
}

func subresources(r *run) {
	deployment, scales := r.deployment("scaled"), r.SubResource("scale")
	scale := &autoscalingv1.Scale{}
	r.ok("get the scale", scales.Get(r.ctx, deployment, scale), scale)
	scale = &autoscalingv1.Scale{Spec: autoscalingv1.ScaleSpec{Replicas: 2}}
	r.ok("update the scale", scales.Update(r.ctx, deployment, client.WithSubResourceBody(scale)), scale)
	patch := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"replicas":3}}`))
	r.ok("patch the scale", scales.Patch(r.ctx, deployment, patch, client.WithSubResourceBody(scale)), scale)
	body := autoscalingv1ac.Scale().WithName("scaled").WithSpec(autoscalingv1ac.ScaleSpec().WithReplicas(4))
	options := &client.SubResourceApplyOptions{SubResourceBody: body}
	r.ok("apply the scale", scales.Apply(r.ctx, appsv1ac.Deployment("scaled", r.namespace), options, client.FieldOwner("one"), client.ForceOwnership))
	r.stored("after the scaling", deployment)
	r.refused("get an absent scale", scales.Get(r.ctx, &appsv1.Deployment{ObjectMeta: r.meta("absent")}, scale), apierrors.IsNotFound)

	pod := r.pod("evicted")
	r.ok("evict", r.SubResource("eviction").Create(r.ctx, pod, &policyv1.Eviction{}))
	err := r.live.Get(r.ctx, r.key("evicted"), pod)
	r.ok("after the eviction", err, pod.DeletionTimestamp != nil)

	token := &authenticationv1.TokenRequest{}
	err = r.SubResource("token").Create(r.ctx, &corev1.ServiceAccount{ObjectMeta: r.meta("runner")}, token)
	r.ok("request a token", err, token.Status.Token != "")

	// A review is created, but it has no name and is never stored.
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		Groups:             []string{"system:masters"},
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "get", Resource: "pods"},
	}}
	err = r.Create(r.ctx, review)
	r.ok("create a review", err, review.Status.Allowed)
}
