package controller

import (
	"net/http"
	"net/http/httptest"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	webv1 "example.com/my-guest/api/v1"
	"example.com/my-guest/internal/dns"
)

func TestAWebsiteStaysUntilItsRecordIsDeleted(t *testing.T) {
	scheme := runtime.NewScheme()
	if err := webv1.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	for answer, isDeleted := range map[int]bool{
		http.StatusNoContent:          true,
		http.StatusNotFound:           true,
		http.StatusServiceUnavailable: false,
	} {
		service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodDelete || r.URL.Path != "/records/shop.default" {
				t.Errorf("the service got %s %s", r.Method, r.URL)
			}
			w.WriteHeader(answer)
		}))
		defer service.Close()
		site := &webv1.Website{ObjectMeta: metav1.ObjectMeta{
			Namespace:         "default",
			Name:              "shop",
			Finalizers:        []string{finalizer},
			DeletionTimestamp: new(metav1.Now()),
		}}
		r := &WebsiteReconciler{
			Client: fake.NewClientBuilder().WithScheme(scheme).WithObjects(site).Build(),
			DNS:    dns.Client{URL: service.URL + "/"},
		}

		key := client.ObjectKeyFromObject(site)
		if _, err := r.Reconcile(t.Context(), reconcile.Request{NamespacedName: key}); (err == nil) != isDeleted {
			t.Errorf("after a %d, the reconcile returned %v", answer, err)
		}
		if err := r.Get(t.Context(), key, site); apierrors.IsNotFound(err) != isDeleted {
			t.Errorf("after a %d, getting the Website returned %v", answer, err)
		}
	}
}
