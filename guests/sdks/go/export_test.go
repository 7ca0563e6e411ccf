package sdk

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"wasmfleet.dev/sdk/internal/host"
)

type widget struct {
	Metadata ObjectMeta `json:"metadata"`
	Size     int        `json:"size,omitempty"`
}

var widgets = NewAPI[widget]("example.com/v1", "Widget")

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func exported(module Module) host.Guest {
	Export(struct{}{}, func(struct{}) (Module, error) { return module, nil })
	return host.Exported
}

func TestTheDescriptionHasOnlyWhatWasSet(t *testing.T) {
	guest := exported(Module{
		Controllers: []AnyController{Controller[widget]{
			Name:       "c",
			For:        widgets.In("a").On(NamedCluster("hub")).WakeOn(),
			MaxBackoff: time.Second,
			Reconcile:  func(Request[widget]) (Next, error) { return Next{}, nil },
		}},
		Policies: []AnyPolicy{Policy[Object, Writer]{
			Name:        "p",
			Attachments: []Attachment{{Point: PointWrite, Order: new(0)}},
			Review:      func(Review[Object, Writer]) (Verdict, error) { return Allow(), nil },
		}},
	})
	got, err := guest.Describe("{}")
	equal(t, err, nil)
	equal(t, got, `{"controllers":[{"name":"c","primary":{"apiVersion":"example.com/v1","kind":"Widget"},`+
		`"cluster":"hub","namespaces":["a"],"wakeOn":[],"maxBackoff":"1000ms"}],`+
		`"policies":["p"],"attachments":[{"name":"p","point":"write","order":0}]}`)

	_, err = guest.Describe(`{"size":1}`)
	equal(t, fmt.Sprint(err), "size: unknown key, expected none")
	_, err = exported(Module{Controllers: []AnyController{Controller[widget]{Name: "c"}}}).Describe("{}")
	equal(t, fmt.Sprint(err), `the controller "c" needs both For and Reconcile`)
}

func TestPasses(t *testing.T) {
	run := func(object, memo string, seesDeleted bool) host.Outcome {
		reconcile := func(r Request[widget]) (Next, error) { return Next{After: time.Microsecond, Memo: r.Memo}, nil }
		controller := Controller[widget]{Name: "c", For: widgets, SeesDeleted: seesDeleted, Reconcile: reconcile}
		request := host.Request{Controller: "c", Config: "{}", Object: object, Memo: memo}
		return exported(Module{Controllers: []AnyController{controller}}).Reconcile(request)
	}
	equal(t, run("{}", `{"n":1}`, false), host.Outcome{WaitMs: 1, Memo: `{"n":1}`})
	equal(t, run("", "", false), host.Outcome{})
	equal(t, run("", "", true), host.Outcome{WaitMs: 1})
	if unfit := run(`{"size":"big"}`, "", false); !unfit.Terminal || !strings.Contains(unfit.Err.Error(), "size") {
		t.Errorf("got %+v", unfit)
	}
}

func TestFailuresSayHowToRetry(t *testing.T) {
	plain := errors.New("no")
	for _, c := range []struct {
		err      error
		terminal bool
		waitMs   uint64
	}{
		{plain, false, 0},
		{fmt.Errorf("step: %w", Terminal(plain)), true, 0},
		{errors.Join(Terminal(plain), Terminal(plain)), true, 0},
		{errors.Join(Terminal(plain), plain), false, 0},
		{errors.Join(RetryWithin(plain, time.Minute), plain, RetryWithin(plain, time.Second)), false, 1000},
	} {
		equal(t, failure(c.err), host.Outcome{Err: c.err, Terminal: c.terminal, WaitMs: c.waitMs})
		equal(t, errors.Is(c.err, plain), true)
	}
	equal(t, Terminal(nil), nil)
	equal(t, RetryWithin(nil, time.Second), nil)
}

func TestVerdicts(t *testing.T) {
	type sized struct {
		Size int `json:"size"`
	}
	ask := func(verdict Verdict) (host.Verdict, error) {
		review := func(Review[[]sized, Object]) (Verdict, error) { return verdict, nil }
		question := host.Question{Policy: "p", Config: "{}", Context: "{}", Object: `[{"new":1,"size":1}]`}
		return exported(Module{Policies: []AnyPolicy{Policy[[]sized, Object]{Name: "p", Review: review}}}).Review(question)
	}
	for _, c := range []struct {
		verdict Verdict
		want    host.Verdict
	}{
		{Allow(), host.Verdict{}},
		{Deny(""), host.Verdict{Denies: true}},
		{Change([]sized{{2}}), host.Verdict{Change: `[{"new":1,"size":2}]`}},
		{Change([]sized(nil)), host.Verdict{Change: `[]`}},
	} {
		got, err := ask(c.verdict)
		equal(t, err, nil)
		equal(t, got, c.want)
	}
	if _, err := ask(Verdict{}); err == nil {
		t.Error("no verdict was taken for one")
	}
}
