// Package reconcilers has what runs both natively and as a guest.
package reconcilers

import (
	"context"
	"strconv"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Settings gives each Deployment an owned ConfigMap with its image and replicas.
func Settings(cached client.Client) reconcile.Reconciler {
	keep := func(ctx context.Context, deployment *apps.Deployment) (ctrl.Result, error) {
		owned := &core.ConfigMap{ObjectMeta: meta.ObjectMeta{Namespace: deployment.Namespace, Name: deployment.Name}}
		_, err := ctrl.CreateOrUpdate(ctx, cached, owned, func() error {
			owned.Data = map[string]string{
				"image":    deployment.Spec.Template.Spec.Containers[0].Image,
				"replicas": strconv.Itoa(int(*deployment.Spec.Replicas)),
			}
			return ctrl.SetControllerReference(deployment, owned, cached.Scheme())
		})
		return ctrl.Result{}, err
	}
	return reconcile.AsReconciler(cached, ObjectFunc[*apps.Deployment](keep))
}

// ObjectFunc makes a function a reconcile.ObjectReconciler.
type ObjectFunc[T any] func(context.Context, T) (ctrl.Result, error)

func (f ObjectFunc[T]) Reconcile(ctx context.Context, object T) (ctrl.Result, error) {
	return f(ctx, object)
}
