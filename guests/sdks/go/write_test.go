package sdk

import (
	"errors"
	"testing"

	"wasmfleet.dev/sdk/internal/host"
)

func TestAReplaceKeepsWhatTheStructLacks(t *testing.T) {
	read, _ := widgets.load(`{"big":9007199254740993,"metadata":{"name":"a","namespace":"n","resourceVersion":"1","uid":"kept"},"none":null}`)
	write := widgets.Subresource("status").Batch().Replace(&widget{Metadata: read.Metadata, Size: 2})
	equal(t, write.err, nil)
	equal(t, write.operation.Namespace+"/"+write.operation.Name, "n/a")
	equal(t, write.operation.Body,
		`{"big":9007199254740993,"metadata":{"name":"a","namespace":"n","resourceVersion":"1","uid":"kept"},"none":null,"size":2}`)
}

func TestNoTwoReadsShareAnObject(t *testing.T) {
	const text = `{"metadata":{"name":"a","resourceVersion":"1","uid":"shared"},"size":1}`
	read, _ := widgets.load(text)
	read.Size = 2
	equal(t, widgets.Batch().Replace(read).err, nil)
	first, _ := widgets.load(text)
	equal(t, first.Size, 1)
	first.Size = 3
	second, _ := widgets.load(text)
	equal(t, second.Size, 1)
}

func TestAPartOfAnObjectCannotReplaceIt(t *testing.T) {
	const text = `{"metadata":{"name":"a","resourceVersion":"1","uid":"partial"}}`
	part, _ := widgets.Fields("/size").load(text)
	copied := *part
	equal(t, errors.Is(widgets.Batch().Replace(&copied).err, ErrInvalid), true)
	equal(t, errors.Is(widgets.AddFinalizer(part, "f"), ErrInvalid), true)

	whole, _ := widgets.load(text)
	equal(t, widgets.Batch().Replace(whole).err, nil)
	equal(t, errors.Is(widgets.Batch().Replace(part).err, ErrInvalid), true)
}

func TestADeletionIsForTheObjectThatWasRead(t *testing.T) {
	object := &widget{Metadata: ObjectMeta{Namespace: "n", Name: "a", UID: "u", ResourceVersion: "7"}}
	plain := widgets.In("other").Batch().Delete(object).operation
	equal(t, plain.Namespace, "n")
	equal(t, plain.Deletion, host.Deletion{UID: "u"})
	equal(t, widgets.Batch().Delete(object, IfUnchanged, Orphan).operation.Deletion,
		host.Deletion{UID: "u", ResourceVersion: "7", Propagation: host.Orphan})
}

func TestAPatchIsAValueOrText(t *testing.T) {
	for _, patch := range []any{Object{"size": 1}, `{"size": 1}`, []byte(`{"size":1}`)} {
		equal(t, widgets.Batch().MergePatch("a", patch).operation.Body, `{"size":1}`)
	}
}

func TestABatchAnswersInOrder(t *testing.T) {
	batch, missing := widgets.Batch(), &host.Error{Case: host.API, Code: 404}
	results := submit(func(operations []host.Operation) []host.Written {
		equal(t, len(operations), 3)
		return []host.Written{{Err: missing}, {Err: missing}, {Object: "{}", Changed: true}}
	}, []Write{batch.MergePatch("a", "{"), batch.Delete(&widget{}), batch.MergePatch("a", "{}"), batch.Create(&widget{})})
	equal(t, errors.Is(results[0].Err, ErrInvalid), true)
	equal(t, results[1].Err, nil)
	equal(t, errors.Is(results[2].Err, ErrNotFound), true)
	equal(t, results[3].Changed && string(results[3].Object) == "{}", true)
}

func TestErrorsKeepTheHostsWords(t *testing.T) {
	denied := fromHost(&host.Error{Case: host.Denied, Message: "no secrets"})
	equal(t, denied.Error(), "no secrets")
	equal(t, errors.Is(denied, ErrDenied) && !errors.Is(denied, ErrRefused), true)

	exists := fromHost(&host.Error{Case: host.API, Code: 409, Reason: "AlreadyExists"})
	status, _ := errors.AsType[*StatusError](exists)
	equal(t, status.Reason, "AlreadyExists")
	equal(t, errors.Is(exists, ErrConflict) && !errors.Is(exists, ErrNotFound), true)
}

func TestNativeCallsFailClearly(t *testing.T) {
	_, err := widgets.Get("a")
	equal(t, err, ErrNoHost)
	_, err = widgets.Create(&widget{})
	equal(t, err, ErrNoHost)
}

func TestFinalizersAreWrittenOnlyWhenTheyChange(t *testing.T) {
	object := &widget{Metadata: ObjectMeta{Name: "a", ResourceVersion: "1", Finalizers: []string{"held"}}, Size: 3}
	equal(t, widgets.AddFinalizer(object, "held"), nil)
	equal(t, widgets.RemoveFinalizer(object, "other"), nil)
	equal(t, widgets.AddFinalizer(object, "other"), ErrNoHost)
	equal(t, widgets.RemoveFinalizer(object, "held"), ErrNoHost)

	equal(t, adopt(object, ObjectMeta{ResourceVersion: "2"}), nil)
	equal(t, mustEncode(object), `{"metadata":{"name":"a","resourceVersion":"2"},"size":3}`)
}

func TestReadingAnObjectAgainKeepsNothingMore(t *testing.T) {
	const text = `{"metadata":{"name":"a","resourceVersion":"1","uid":"again"}}`
	typed, untyped := NewAPI[widget]("example.com/v1", "Typed"), NewAPI[Object]("example.com/v1", "Untyped")
	for range 3 {
		_, err := typed.load(text)
		equal(t, err, nil)
		_, err = untyped.load(text)
		equal(t, err, nil)
	}
	for _, kept := range []*originals{typed.originals(), untyped.originals()} {
		equal(t, len(kept.unindexed)+len(kept.byVersion), 1)
	}
}

func TestAWriteIsQuietOnlyWhenAsked(t *testing.T) {
	object := &widget{Metadata: ObjectMeta{Name: "a"}}
	equal(t, widgets.Quiet().Batch().Create(object).operation.Options, `{"quiet":true}`)
	equal(t, widgets.Batch().Create(object).operation.Options, "")
}

func TestADryRunIgnoresQuiet(t *testing.T) {
	equal(t, widgets.Quiet().DryRun().Batch().MergePatch("a", "{}").operation.Options, `{"dryRun":true}`)
}
