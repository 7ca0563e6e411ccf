// Command native runs the scenarios through controller-runtime's own manager, in the namespace that it is given.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/go-logr/logr"
	ctrl "sigs.k8s.io/controller-runtime"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"wasmfleet.dev/comparison/scenarios"
)

func main() {
	if err := run(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(namespace string) error {
	ctrl.SetLogger(logr.Discard())
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	mgr, err := ctrl.NewManager(config, ctrl.Options{Scheme: scenarios.NewScheme(), Metrics: metrics.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	if err := scenarios.AddIndexes(ctx, mgr); err != nil {
		return err
	}
	stopped := make(chan error, 1)
	go func() {
		stopped <- mgr.Start(ctx)
		stop()
	}()
	if !mgr.GetCache().WaitForCacheSync(ctx) {
		return errors.Join(errors.New("the cache did not start"), <-stopped)
	}
	fmt.Print(scenarios.Run(ctx, mgr, namespace))
	stop()
	return <-stopped
}
