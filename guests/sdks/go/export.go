package sdk

import (
	"fmt"

	"wasmfleet.dev/sdk/internal/document"
	"wasmfleet.dev/sdk/internal/host"
	"wasmfleet.dev/sdk/internal/warm"
)

// Export makes the program a guest. Call it in an init function: main never runs.
//
// The Module's spec.config is read over defaults, and a key that C lacks or a value of the wrong type is refused.
// A guest with no settings passes struct{}{}. An error from build refuses the config too. build runs before every
// reconcile and review, and must depend on the config alone.
func Export[C any](defaults C, build func(config C) (Module, error)) {
	warm.Note[C]()
	host.Exported = guest(func(text string) (Module, error) {
		config := defaults
		if err := document.Strict(text, &config); err != nil {
			return Module{}, err
		}
		return build(config)
	})
}

type guest func(config string) (Module, error)

func (build guest) Describe(config string) (string, error) {
	module, err := build(config)
	if err != nil {
		return "", err
	}
	return module.describe()
}

func (build guest) Reconcile(request host.Request) host.Outcome {
	module, err := build(request.Config)
	if err != nil {
		return failure(err)
	}
	for _, controller := range module.Controllers {
		if controller.name() == request.Controller {
			return controller.reconcile(request)
		}
	}
	return failure(fmt.Errorf("the module has no controller %q", request.Controller))
}

func (build guest) Review(question host.Question) (host.Verdict, error) {
	module, err := build(question.Config)
	if err != nil {
		return host.Verdict{}, err
	}
	for _, policy := range module.Policies {
		if policy.name() == question.Policy {
			return policy.review(question)
		}
	}
	return host.Verdict{}, fmt.Errorf("the module has no policy %q", question.Policy)
}
