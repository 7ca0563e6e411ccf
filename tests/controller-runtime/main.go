// This guest does what the label `do` of a ConfigMap names. It runs the scenarios through the SDK's client, or shows
// one thing that the SDK does around a Reconciler.
package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	metav1ac "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"wasmfleet.dev/sdk"
	"wasmfleet.dev/sdk/controllerruntime"

	"wasmfleet.dev/comparison/scenarios"
)

//go:embed config
var manifests embed.FS

var mgr = controllerruntime.NewManager(scenarios.NewScheme(), manifests)

func init() { sdk.Export(struct{}{}, module) }

func main() {}

func module(struct{}) (sdk.Module, error) {
	if err := scenarios.AddIndexes(context.Background(), mgr); err != nil {
		return sdk.Module{}, err
	}
	return mgr.Module(controllerruntime.Controller{
		For:         &corev1.ConfigMap{},
		Selector:    "do",
		WakeOn:      []string{"/metadata/labels"},
		EventSource: "comparer",
		Reconciler:  reconcile.Func(dispatch),
	})
}

func dispatch(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	c, log := mgr.GetClient(), ctrl.LoggerFrom(ctx)
	order := &corev1.ConfigMap{}
	if err := c.Get(ctx, request.NamespacedName, order); apierrors.IsNotFound(err) {
		log.Info("gone " + request.Name)
		return ctrl.Result{}, nil
	} else if err != nil {
		return ctrl.Result{}, err
	}
	log.Info(fmt.Sprintf("reconciling %s with %q", order.Name, order.Data["note"]))

	switch order.Labels["do"] {
	case "compare":
		return ctrl.Result{}, compare(ctx, order)
	case "report":
		log.WithValues("colour", "red").Error(errors.New("a cause"), "through logr")
		ctrl.Log.V(1).Info("through the root logger")
		klog.InfoS("through klog")
		mgr.GetEventRecorder("new").Eventf(order, nil, corev1.EventTypeWarning, "New", "Act", "note %d", 1)
		mgr.GetEventRecorderFor("old").Event(order, corev1.EventTypeNormal, "Old", "100% plain")
	case "read":
		for name, ctx := range map[string]context.Context{"tracked": ctx, "untracked": controllerruntime.Untracked(ctx)} {
			err := c.Get(ctx, client.ObjectKey{Namespace: order.Namespace, Name: name}, &corev1.ConfigMap{})
			if client.IgnoreNotFound(err) != nil {
				return ctrl.Result{}, err
			}
		}
	case "apply":
		owner := metav1ac.OwnerReference().WithAPIVersion("v1").WithKind("ConfigMap").WithName(order.Name).WithUID(order.UID)
		owned := corev1ac.ConfigMap("applied-child", order.Namespace).WithOwnerReferences(owner)
		return ctrl.Result{}, c.Apply(ctx, owned.WithData(map[string]string{"kept": "yes"}), client.ForceOwnership)
	case "trespass":
		getErr := c.Get(ctx, request.NamespacedName, &corev1.Secret{})
		listErr := c.List(ctx, &corev1.SecretList{})
		log.Info(fmt.Sprintf("forbidden %t %t, denied %t", apierrors.IsForbidden(getErr), apierrors.IsForbidden(listErr), errors.Is(getErr, sdk.ErrDenied)))
	case "requeue":
		return ctrl.Result{Requeue: true}, nil
	case "requeue-after":
		return ctrl.Result{RequeueAfter: 100 * time.Millisecond}, nil
	case "fail":
		return ctrl.Result{}, errors.New("worth a retry")
	case "give-up":
		return ctrl.Result{}, fmt.Errorf("wrapped: %w", reconcile.TerminalError(errors.New("worth no retry")))
	case "wait":
		var group sync.WaitGroup
		for range 3 {
			group.Go(func() { time.Sleep(time.Millisecond) })
		}
		group.Wait()
		return ctrl.Result{RequeueAfter: 100 * time.Millisecond}, nil
	case "leak":
		go func() { time.Sleep(time.Hour) }()
	}
	return ctrl.Result{}, nil
}

// compare runs the scenarios once, although what they read and write triggers further reconciles.
func compare(ctx context.Context, order *corev1.ConfigMap) error {
	transcript := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: order.Namespace, Name: "transcript"}}
	if err := mgr.GetClient().Create(ctx, transcript); err != nil {
		return client.IgnoreAlreadyExists(err)
	}
	transcript.Data = map[string]string{"text": scenarios.Run(ctx, mgr, order.Namespace)}
	return mgr.GetClient().Update(ctx, transcript)
}
