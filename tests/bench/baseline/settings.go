package main

import (
	"context"
	"strconv"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// settings gives each Deployment an owned ConfigMap with its image and replicas.
func settings(manager ctrl.Manager) error {
	cached := manager.GetClient()
	keep := func(ctx context.Context, deployment *apps.Deployment) (ctrl.Result, error) {
		owned := &core.ConfigMap{ObjectMeta: meta.ObjectMeta{Namespace: deployment.Namespace, Name: deployment.Name}}
		_, err := ctrl.CreateOrUpdate(ctx, cached, owned, func() error {
			owned.Data = map[string]string{
				"image":    deployment.Spec.Template.Spec.Containers[0].Image,
				"replicas": strconv.Itoa(int(*deployment.Spec.Replicas)),
			}
			return ctrl.SetControllerReference(deployment, owned, manager.GetScheme())
		})
		return ctrl.Result{}, err
	}
	return ctrl.NewControllerManagedBy(manager).
		Named("settings").
		For(&apps.Deployment{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Owns(&core.ConfigMap{}).
		Complete(reconcile.AsReconciler(cached, objectFunc[*apps.Deployment](keep)))
}

type objectFunc[T any] func(context.Context, T) (ctrl.Result, error)

func (f objectFunc[T]) Reconcile(ctx context.Context, object T) (ctrl.Result, error) {
	return f(ctx, object)
}
