package controllerruntime

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/tools/reference"
	"sigs.k8s.io/controller-runtime/pkg/recorder"

	"wasmfleet.dev/sdk/internal/host"
)

// GetEventRecorder returns a recorder with the methods of events.k8s.io. The host posts core Events, so the related
// object, the action and the annotations are left out. See [Controller] for how name is used.
func (m *Manager) GetEventRecorder(name string) recorder.EventRecorder {
	return eventRecorder{m.newPoster(name)}
}

// GetEventRecorderFor returns a recorder with the methods of core Events. It leaves out annotations.
func (m *Manager) GetEventRecorderFor(name string) record.EventRecorder {
	return coreRecorder{m.newPoster(name)}
}

func (m *Manager) newPoster(name string) poster {
	if !slices.Contains(m.recorderNames, name) {
		m.recorderNames = append(m.recorderNames, name)
	}
	return poster{m.cluster, m.logger}
}

type poster struct {
	cluster *cluster
	logger  logr.Logger
}

// post logs what it cannot send, since a recorder returns no errors.
func (p poster) post(obj runtime.Object, eventType, reason, message string) {
	subject, err := reference.GetReference(p.cluster.scheme, obj)
	if err == nil && eventType != corev1.EventTypeNormal && eventType != corev1.EventTypeWarning {
		err = fmt.Errorf("its type must be Normal or Warning, and not %q", eventType)
	}
	if err != nil {
		p.logger.Error(err, "An Event was dropped", "reason", reason)
		return
	}
	// Strings always encode.
	text, _ := json.Marshal(subject)
	p.cluster.host.event(host.Cluster{}, string(text), eventType == corev1.EventTypeWarning, reason, message)
}

type coreRecorder struct{ poster }

func (r coreRecorder) Event(obj runtime.Object, eventType, reason, message string) {
	r.post(obj, eventType, reason, message)
}

func (r coreRecorder) Eventf(obj runtime.Object, eventType, reason, format string, args ...any) {
	r.post(obj, eventType, reason, fmt.Sprintf(format, args...))
}

func (r coreRecorder) AnnotatedEventf(obj runtime.Object, _ map[string]string, eventType, reason, format string, args ...any) {
	r.post(obj, eventType, reason, fmt.Sprintf(format, args...))
}

type eventRecorder struct{ poster }

func (r eventRecorder) Eventf(regarding, _ runtime.Object, eventType, reason, _, format string, args ...any) {
	r.post(regarding, eventType, reason, fmt.Sprintf(format, args...))
}

func (r eventRecorder) AnnotatedEventf(regarding, _ runtime.Object, _ map[string]string, eventType, reason, _, format string, args ...any) {
	r.post(regarding, eventType, reason, fmt.Sprintf(format, args...))
}
