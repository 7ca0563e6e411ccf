package controllerruntime

import (
	"math/rand"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/apitesting/fuzzer"
	metafuzzer "k8s.io/apimachinery/pkg/apis/meta/fuzzer"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes/scheme"
)

func readAlike(t *testing.T, goType reflect.Type, text string) {
	t.Helper()
	got, want := reflect.New(goType).Interface(), reflect.New(goType).Interface()
	err, wanted := unmarshal(text, got), json.Unmarshal([]byte(text), want)
	if (err == nil) != (wanted == nil) || err == nil && !reflect.DeepEqual(got, want) {
		t.Errorf("%s as a %s is %+v, %v; to Kubernetes it is %+v, %v", text, goType, got, err, want, wanted)
	}
}

func TestEveryBuiltInKindIsReadAsKubernetesReadsIt(t *testing.T) {
	filler, kinds := fuzzer.FuzzerFor(metafuzzer.Funcs, rand.NewSource(1), scheme.Codecs), map[reflect.Type]bool{}
	for _, goType := range scheme.Scheme.AllKnownTypes() {
		if _, isObject := reflect.New(goType).Interface().(metav1.Object); isObject {
			kinds[goType] = true
		}
	}
	if len(kinds) < 100 {
		t.Fatalf("the scheme has only %d kinds", len(kinds))
	}
	for goType := range kinds {
		for range 20 {
			object := reflect.New(goType).Interface()
			filler.Fill(object)
			text, err := json.Marshal(object)
			if err != nil {
				t.Fatal(err)
			}
			readAlike(t, goType, string(text))
		}
	}
}

func TestOddValuesAreReadAsKubernetesReadsThem(t *testing.T) {
	type odd struct {
		metav1.TypeMeta `json:",inline"`
		Untyped         map[string]any       `json:"untyped"`
		Raw             runtime.RawExtension `json:"raw"`
		Time            *metav1.Time         `json:"time"`
		Limits          corev1.ResourceList  `json:"limits"`
		Small           int32                `json:"small"`
		Ratio           float64              `json:"ratio"`
		Text            string               `json:"text"`
		Bytes           []byte               `json:"bytes"`
		List            []string             `json:"list"`
	}
	for _, text := range []string{
		`{"untyped":{"big":9007199254740993,"half":0.5,"list":[1,{"a":2}],"none":null}}`,
		`{"untyped":null,"raw":null,"time":null,"limits":null,"small":null,"text":null,"bytes":null,"list":null}`,
		`{"untyped":{},"raw":{},"limits":{},"text":"","bytes":"","list":[]}`,
		`{"Kind":"A","TEXT":"b","unknown":{"kind":["\"",1e300]}}`,
		`{"text":"\ud83d\ude00 \u0000 \\ é","ratio":0.1234567890123456789,"limits":{"cpu":1,"memory":"1Gi"}}`,
		`{"small":2147483648}`, `{"small":1.5}`, `{"small":"1"}`, `{"text":1}`, `{"list":{}}`, `{"bytes":"!"}`,
		`{"time":"2026-01-02T03:04:05.5+01:00"}`, `{"time":"noon"}`, `{"time":1}`, `{"limits":{"cpu":"much"}}`,
	} {
		readAlike(t, reflect.TypeFor[odd](), text)
	}
}
