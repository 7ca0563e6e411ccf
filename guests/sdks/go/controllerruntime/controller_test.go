package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"wasmfleet.dev/sdk"
)

// run reconciles the Pod ns/owner with this function.
func run(t *testing.T, m *Manager, c Controller, memo string, body func(context.Context) (reconcile.Result, error)) (sdk.Next, error) {
	t.Helper()
	c.For = &corev1.Pod{}
	c.Reconciler = reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) { return body(ctx) })
	adapted, err := m.adapt(c)
	if err != nil {
		t.Fatal(err)
	}
	return adapted.(sdk.Controller[unread]).Reconcile(sdk.Request[unread]{Namespace: "ns", Name: "owner", Memo: []byte(memo)})
}

func TestAResultSetsTheNextReconcile(t *testing.T) {
	requeue, both := reconcile.Result{Requeue: true}, reconcile.Result{Requeue: true, RequeueAfter: time.Hour}
	backoff := func(wait time.Duration) sdk.Next { return sdk.Next{After: wait, Memo: wait} }
	failure := errors.New("failure")
	for name, c := range map[string]struct {
		result     reconcile.Result
		err        error
		memo       string
		want       sdk.Next
		isTerminal bool
	}{
		"success forgets the backoff": {memo: "1000000000"},
		"RequeueAfter wins":           {result: both, memo: "1000000000", want: sdk.Next{After: time.Hour}},
		"Requeue starts short":        {result: requeue, want: backoff(5 * time.Millisecond)},
		"Requeue doubles":             {result: requeue, memo: "1000000000", want: backoff(2 * time.Second)},
		"Requeue stops at MaxBackoff": {result: requeue, memo: "40000000000", want: backoff(time.Minute)},
		"an error drops the Result":   {result: both, err: failure},
		"a wrapped terminal error":    {err: fmt.Errorf("a: %w", reconcile.TerminalError(failure)), isTerminal: true},
	} {
		m, _ := newFake(t, "get")
		next, err := run(t, m, Controller{MaxBackoff: time.Minute}, c.memo, func(context.Context) (reconcile.Result, error) {
			return c.result, c.err
		})
		if next != c.want || !errors.Is(err, c.err) || sdk.IsTerminal(err) != c.isTerminal {
			t.Errorf("%s: got %v, %v", name, next, err)
		}
	}
}

func TestAGoroutineMustEndWithItsReconcile(t *testing.T) {
	never := make(chan struct{})
	defer close(never)
	leak := func() { go func() { <-never }() }
	join := func() {
		var group sync.WaitGroup
		group.Go(func() {})
		group.Wait()
	}
	// A guest has one thread, and the check relies on that when it yields.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for name, c := range map[string]struct {
		start   func()
		discard bool
		given   error
		want    string
	}{
		"joined":                  {start: join},
		"about to end":            {start: func() { go func() {}() }},
		"discarded":               {start: leak, discard: true},
		"blocked":                 {start: leak, want: "outlives the reconcile"},
		"beside a terminal error": {start: leak, given: reconcile.TerminalError(errors.New("own")), want: "own\na goroutine"},
	} {
		m, _ := newFake(t, "get")
		// The end of an earlier goroutine must not hide a new one.
		go func() {}()
		_, err := run(t, m, Controller{DiscardGoroutines: c.discard}, "", func(context.Context) (reconcile.Result, error) {
			c.start()
			return reconcile.Result{}, c.given
		})
		if !fails(err, c.want) || sdk.IsTerminal(err) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestTheNewestGoroutineIsBlamed(t *testing.T) {
	const stacks = "goroutine 1 [running]:\nmain.main()\n\tmain.go:1 +0x1\n\n" +
		"goroutine 10 [sleep]:\nmain.b()\n\tb.go:1\ncreated by main.late in goroutine 1\n\tlate.go:7 +0x1\n\n" +
		"goroutine 9 [sleep]:\nmain.a()\n\ta.go:1\ncreated by main.early in goroutine 1\n\tearly.go:3 +0x1\n"
	if got := originOfNewest(stacks); got != " that main.late started at late.go:7" {
		t.Errorf("got %q", got)
	}
}

func TestAControllersDefaultsAndRefusals(t *testing.T) {
	idle := reconcile.Func(nil)
	for _, c := range []struct {
		given             Controller
		recorders         []string
		name, source, err string
	}{
		{Controller{For: &corev1.ConfigMap{}, Reconciler: idle}, []string{"a", "a"}, "configmap", "a", ""},
		{Controller{For: &corev1.Pod{}, Reconciler: idle, Name: "n"}, []string{"a", "b"}, "n", "", ""},
		{Controller{For: &corev1.Pod{}, Reconciler: idle, EventSource: "s"}, []string{"a"}, "pod", "s", ""},
		{Controller{For: &corev1.Pod{}}, nil, "", "", "needs both For and Reconciler"},
		{Controller{For: &appsv1.Deployment{}, Reconciler: idle}, nil, "", "", "add it to the scheme"},
	} {
		m, _ := newFake(t, "get")
		for _, name := range c.recorders {
			m.GetEventRecorder(name)
		}
		adapted, err := m.adapt(c.given)
		got, _ := adapted.(sdk.Controller[unread])
		if !fails(err, c.err) || got.Name != c.name || got.EventSource != c.source || got.SeesDeleted != (err == nil) {
			t.Errorf("%+v gave %+v, %v", c.given, got, err)
		}
	}
}

func TestRecordersPostOnlyValidEvents(t *testing.T) {
	m, f := newFake(t, "get")
	m.GetEventRecorderFor("r").Event(configMap("a"), "Normal", "Full", "100%")
	m.GetEventRecorder("r").Eventf(configMap("a"), nil, "Warning", "Late", "Action", "by %ds", 3)
	m.GetEventRecorderFor("r").Event(configMap("a"), "Error", "BadType", "")
	m.GetEventRecorderFor("r").Event(&appsv1.Deployment{}, "Normal", "NotInTheScheme", "")
	if want := []string{"false Full 100%", "true Late by 3s"}; !slices.Equal(f.events, want) {
		t.Errorf("got %q", f.events)
	}
}
