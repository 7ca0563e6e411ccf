package controllerruntime

import (
	"errors"
	"io/fs"
	"log/slog"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"wasmfleet.dev/sdk"
	"wasmfleet.dev/sdk/internal/warm"
)

// Manager provides what Reconcilers depend on, and makes a module of them. Its getters have the names of those of
// controller-runtime's manager.
type Manager struct {
	cluster *cluster
	logger  logr.Logger
	// prepare runs once, so that a snapshot of the guest holds its work.
	prepare       func() (manifests, error)
	recorderNames []string
}

// NewManager returns a Manager for the kinds in scheme. Keep it in a package-level variable, so that its set-up is
// done when the guest is built and not in every reconcile.
//
// files holds what controller-gen wrote, and is usually an embed.FS. The host installs the CustomResourceDefinitions
// in it, and the module asks for the rules of its ClusterRoles and Roles. It may be nil.
//
// The loggers of controller-runtime and klog write to the host's log from here on.
func NewManager(scheme *runtime.Scheme, files fs.FS) *Manager {
	logger := logr.FromSlogHandler(slog.Default().Handler())
	log.SetLogger(logger)
	klog.SetLogger(logger)

	m := &Manager{cluster: newCluster(scheme, realHost), logger: logger}
	m.prepare = sync.OnceValues(func() (manifests, error) {
		if scheme == nil {
			return manifests{}, errors.New("NewManager needs a scheme")
		}
		found, err := readManifests(files)
		if err != nil {
			return manifests{}, err
		}
		m.cluster.permissions = found.permissions
		warmCodecs(scheme, found)
		return found, nil
	})
	// Module reports any error.
	warm.Steps = append(warm.Steps, func() { _, _ = m.prepare() })
	return m
}

// Module returns a module with these controllers, and the CRDs and permissions of the Manager's files. Call it in the
// function that you pass to [sdk.Export], where you can add policies, metrics and more permissions to the result.
func (m *Manager) Module(controllers ...Controller) (sdk.Module, error) {
	found, err := m.prepare()
	if err != nil {
		return sdk.Module{}, err
	}
	module := sdk.Module{CRDs: slices.Clip(found.crds), Permissions: slices.Clip(found.permissions)}
	for _, controller := range controllers {
		adapted, err := m.adapt(controller)
		if err != nil {
			return sdk.Module{}, err
		}
		module.Controllers = append(module.Controllers, adapted)
	}
	return module, nil
}

// GetClient returns a client that reads from the host's cache, which shows the client's own writes at once. A change
// of what it has read triggers another reconcile.
func (m *Manager) GetClient() client.Client { return &hostClient{reader{cluster: m.cluster}} }

// GetAPIReader returns a reader that asks the API server. Its reads trigger no reconcile.
func (m *Manager) GetAPIReader() client.Reader { return reader{cluster: m.cluster, isLive: true} }

// GetScheme returns the scheme that the Manager was made with.
func (m *Manager) GetScheme() *runtime.Scheme { return m.cluster.scheme }

// GetRESTMapper returns a mapper over the host's discovery.
func (m *Manager) GetRESTMapper() meta.RESTMapper { return restMapper{m.cluster} }

// GetFieldIndexer returns the indexer for client.MatchingFields. An index is a filter here: a list that uses one
// decodes every object that its namespace and labels select, and a change of any of those triggers a reconcile.
func (m *Manager) GetFieldIndexer() client.FieldIndexer { return m.cluster }

// GetLogger returns a logger that writes to the host's log. V(1) and above are the host's debug level.
func (m *Manager) GetLogger() logr.Logger { return m.logger }
