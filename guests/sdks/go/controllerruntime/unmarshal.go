package controllerruntime

import (
	"reflect"
	"time"
	"unsafe"

	jsoniter "github.com/json-iterator/go"
	"github.com/modern-go/reflect2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
)

// Decoding is most of a reconcile. This decoder, which apimachinery links anyway, reads typed objects as Kubernetes'
// own does, in a fraction of the time.
var decoder = func() jsoniter.API {
	api := jsoniter.Config{CaseSensitive: true}.Froze()
	api.RegisterExtension(jsoniter.DecoderExtension{
		reflect2.Type2(reflect.TypeFor[any]()):         untyped{},
		reflect2.Type2(reflect.TypeFor[metav1.Time]()): timestamp{},
	})
	return api
}()

func unmarshal(text string, into any) error { return decoder.UnmarshalFromString(text, into) }

// untyped reads a field of the type any, where Kubernetes makes a whole number an int64.
type untyped struct{}

func (untyped) Decode(into unsafe.Pointer, iter *jsoniter.Iterator) {
	if err := json.Unmarshal(iter.SkipAndReturnBytes(), (*any)(into)); err != nil {
		iter.ReportError("read any", err.Error())
	}
}

// timestamp reads a Time, whose own method would start the standard decoder for every object and condition.
type timestamp struct{}

func (timestamp) Decode(into unsafe.Pointer, iter *jsoniter.Iterator) {
	if iter.ReadNil() {
		return
	}
	parsed, err := time.Parse(time.RFC3339, iter.ReadString())
	if err != nil {
		iter.ReportError("read a time", err.Error())
	}
	(*metav1.Time)(into).Time = parsed.Local()
}
