// Package controller has the Reconcilers. Nothing in it depends on wasmfleet.
package controller

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	webv1 "example.com/my-guest/api/v1"
	"example.com/my-guest/internal/dns"
)

const (
	finalizer = "web.example.com/dns-record"
	nameLabel = "web.example.com/website"

	typeAvailable = "Available"
	typePublished = "Published"
)

// WebsiteReconciler gives each Website a Deployment, a Service and a DNS record.
type WebsiteReconciler struct {
	client.Client
	Scheme   *runtime.Scheme
	Recorder events.EventRecorder
	DNS      dns.Client
}

// +kubebuilder:rbac:groups=web.example.com,resources=websites,verbs=get;list;watch;update
// +kubebuilder:rbac:groups=web.example.com,resources=websites/status,verbs=update
// +kubebuilder:rbac:groups=web.example.com,resources=websites/finalizers,verbs=update
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;update
// +kubebuilder:rbac:groups="",resources=services,verbs=get;list;watch;create;update
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create

// Reconcile runs again whenever the Website changes, or an object that it has read.
func (r *WebsiteReconciler) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	site := &webv1.Website{}
	if err := r.Get(ctx, req.NamespacedName, site); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if !site.DeletionTimestamp.IsZero() {
		// The garbage collector deletes the Deployment and the Service.
		return reconcile.Result{}, r.unpublish(ctx, site)
	}

	if site.Spec.Hostname == "" {
		if err := r.unpublish(ctx, site); err != nil {
			return reconcile.Result{}, err
		}
	} else if controllerutil.AddFinalizer(site, finalizer) {
		// The finalizer is stored before the record is made, since a reconcile can be stopped after any call.
		if err := r.Update(ctx, site); err != nil {
			return reconcile.Result{}, err
		}
	}

	before := site.Status.DeepCopy()
	err := errors.Join(r.serve(ctx, site), r.publish(ctx, site))
	if !equality.Semantic.DeepEqual(before, &site.Status) {
		err = errors.Join(err, r.Status().Update(ctx, site))
	}
	return reconcile.Result{}, err
}

// serve keeps the Deployment and the Service, and sets the condition Available.
func (r *WebsiteReconciler) serve(ctx context.Context, site *webv1.Website) error {
	labels := map[string]string{nameLabel: site.Name}
	deployment := &appsv1.Deployment{}
	// Only our own fields are set, so that the API server's defaults stay and a second reconcile changes nothing.
	err := r.own(ctx, site, deployment, func() {
		deployment.Spec.Replicas = site.Spec.Replicas
		deployment.Spec.Selector = &metav1.LabelSelector{MatchLabels: labels}
		deployment.Spec.Template.Labels = labels
		pod := &deployment.Spec.Template.Spec
		if len(pod.Containers) == 0 {
			pod.Containers = []corev1.Container{{Name: "web"}}
		}
		pod.Containers[0].Image = site.Spec.Image
	})
	if err == nil {
		service := &corev1.Service{}
		err = r.own(ctx, site, service, func() {
			service.Spec.Selector = labels
			service.Spec.Ports = []corev1.ServicePort{
				{Protocol: corev1.ProtocolTCP, Port: 80, TargetPort: intstr.FromInt32(8080)},
			}
		})
	}
	if err != nil {
		setCondition(site, typeAvailable, metav1.ConditionFalse, "Failed", err.Error())
		return err
	}

	site.Status.ReadyReplicas = deployment.Status.ReadyReplicas
	if site.Status.ReadyReplicas == 0 {
		setCondition(site, typeAvailable, metav1.ConditionFalse, "NoPodReady", "No Pod is ready")
	} else {
		setCondition(site, typeAvailable, metav1.ConditionTrue, "PodsReady", "The Website has a Pod that is ready")
	}
	return nil
}

// own creates or updates the object of the Website's name. It leaves alone one that somebody else has made.
func (r *WebsiteReconciler) own(ctx context.Context, site *webv1.Website, object client.Object, mutate func()) error {
	object.SetNamespace(site.Namespace)
	object.SetName(site.Name)
	result, err := controllerutil.CreateOrUpdate(ctx, r.Client, object, func() error {
		if object.GetUID() != "" && !metav1.IsControlledBy(object, site) {
			return fmt.Errorf("the %T %s exists, and does not belong to this Website", object, site.Name)
		}
		mutate()
		return controllerutil.SetControllerReference(site, object, r.Scheme)
	})
	if err == nil && result != controllerutil.OperationResultNone {
		logf.FromContext(ctx).Info("Wrote an owned object", "type", fmt.Sprintf("%T", object), "result", result)
	}
	return err
}

// publish keeps the DNS record, and sets the condition Published. It calls the service once for each new spec.
func (r *WebsiteReconciler) publish(ctx context.Context, site *webv1.Website) error {
	if site.Spec.Hostname == "" {
		meta.RemoveStatusCondition(&site.Status.Conditions, typePublished)
		return nil
	}
	published := meta.FindStatusCondition(site.Status.Conditions, typePublished)
	if published != nil && published.Status == metav1.ConditionTrue && published.ObservedGeneration == site.Generation {
		return nil
	}
	record := dns.Record{Hostname: site.Spec.Hostname, Target: site.Name + "." + site.Namespace + ".svc"}
	if err := r.DNS.Put(ctx, recordID(site), record); err != nil {
		setCondition(site, typePublished, metav1.ConditionFalse, "Failed", err.Error())
		return err
	}
	setCondition(site, typePublished, metav1.ConditionTrue, "RecordWritten", "The DNS service has the record")
	r.Recorder.Eventf(site, nil, corev1.EventTypeNormal, "Published", "Publish", "Published %s", record.Hostname)
	return nil
}

// unpublish deletes the DNS record if there may be one, and then the finalizer.
func (r *WebsiteReconciler) unpublish(ctx context.Context, site *webv1.Website) error {
	if !controllerutil.ContainsFinalizer(site, finalizer) {
		return nil
	}
	if err := r.DNS.Delete(ctx, recordID(site)); err != nil {
		return err
	}
	controllerutil.RemoveFinalizer(site, finalizer)
	return r.Update(ctx, site)
}

// recordID does not depend on the spec, so that a new hostname replaces the old one.
func recordID(site *webv1.Website) string { return site.Name + "." + site.Namespace }

func setCondition(site *webv1.Website, conditionType string, status metav1.ConditionStatus, reason, message string) {
	meta.SetStatusCondition(&site.Status.Conditions, metav1.Condition{
		Type:               conditionType,
		Status:             status,
		Reason:             reason,
		Message:            message,
		ObservedGeneration: site.Generation,
	})
}
