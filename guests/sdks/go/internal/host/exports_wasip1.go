package host

import (
	"log/slog"
	"os"

	"wasmfleet.dev/sdk/internal/abi"
	reconciler "wasmfleet.dev/sdk/internal/bindings/wasmfleet_guest_reconciler"
	reviewer "wasmfleet.dev/sdk/internal/bindings/wasmfleet_guest_reviewer"
)

func init() { slog.SetDefault(slog.New(logHandler{send: Log})) }

// The host reports an error line that comes right before a trap as its cause.
func reportPanic() {
	if value := recover(); value != nil {
		message, stack := describePanic(value)
		Log(LevelError, message, []Field{{"stack", stack}})
		os.Exit(2)
	}
}

func Describe(config string) abi.Result[string, string] {
	defer reportPanic()
	if Exported == nil {
		return abi.Err[string]("the guest must call sdk.Export in an init function, since main never runs")
	}
	description, err := Exported.Describe(config)
	if err != nil {
		return abi.Err[string](text(err.Error()))
	}
	return abi.Ok[string, string](text(description))
}

func Reconcile(r reconciler.Request) abi.Result[reconciler.Success, reconciler.Failure] {
	defer reportPanic()
	outcome := Exported.Reconcile(Request{r.Controller, r.Namespace.Some(), r.Name, r.Object.Some(), r.Config, r.Memo.Some()})
	var wait abi.Option[uint64]
	if outcome.WaitMs > 0 {
		wait = abi.Some(outcome.WaitMs)
	}
	if outcome.Err != nil {
		failure := reconciler.Failure{Message: text(outcome.Err.Error()), Terminal: outcome.Terminal, WithinMs: wait}
		return abi.Err[reconciler.Success](failure)
	}
	return abi.Ok[reconciler.Success, reconciler.Failure](reconciler.Success{AgainInMs: wait, Memo: optional(outcome.Memo)})
}

func Review(r reviewer.Request) abi.Result[reviewer.Verdict, string] {
	defer reportPanic()
	verdict, err := Exported.Review(Question{r.Policy, r.Point, r.Object, r.Context, r.Config})
	ok := abi.Ok[reviewer.Verdict, string]
	switch {
	case err != nil:
		return abi.Err[reviewer.Verdict](text(err.Error()))
	case verdict.Denies:
		return ok(reviewer.MakeVerdictDeny(text(verdict.Reason)))
	case verdict.Change != "":
		return ok(reviewer.MakeVerdictChange(text(verdict.Change)))
	}
	return ok(reviewer.MakeVerdictAllow())
}
