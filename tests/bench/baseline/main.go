// The baseline of the benchmarks: the guests' work, done with controller-runtime.
package main

import (
	"flag"
	"fmt"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

var (
	metricsAddress = flag.String("metrics-bind-address", "0", "where /metrics is served")
	concurrency    = flag.Int("concurrency", 16, "reconciles at once")
	from           = flag.String("from", "", "ring: the namespace to read")
	to             = flag.String("to", "", "ring: the namespace to write")
	webhookPort    = flag.Int("webhook-port", 0, "webhook: its loopback port")
	certificates   = flag.String("certificates", "", "webhook: the folder with server.crt and server.key")
)

func main() {
	flag.Parse()
	ctrl.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	if err := run(flag.Arg(0)); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(role string) error {
	setUp, known := map[string]func(ctrl.Manager) error{"settings": settings, "ring": ring, "webhook": pinnedImages}[role]
	if !known {
		return fmt.Errorf("expected settings, ring or webhook after the flags, not %q", role)
	}
	connection, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	// No client rate limit. The default content type of built-in kinds is protobuf.
	connection.QPS = -1
	options := ctrl.Options{
		Cache:      cache.Options{DefaultTransform: cache.TransformStripManagedFields()},
		Controller: config.Controller{MaxConcurrentReconciles: *concurrency},
		Metrics:    metrics.Options{BindAddress: *metricsAddress},
		WebhookServer: webhook.NewServer(webhook.Options{
			Host: "127.0.0.1", Port: *webhookPort, CertDir: *certificates, CertName: "server.crt", KeyName: "server.key",
		}),
	}
	if *from != "" {
		options.Cache.DefaultNamespaces = map[string]cache.Config{*from: {}}
	}
	manager, err := ctrl.NewManager(connection, options)
	if err != nil {
		return err
	}
	if err := setUp(manager); err != nil {
		return err
	}
	return manager.Start(ctrl.SetupSignalHandler())
}
