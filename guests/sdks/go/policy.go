package sdk

import (
	"errors"
	"fmt"

	"wasmfleet.dev/sdk/internal/document"
	"wasmfleet.dev/sdk/internal/host"
	"wasmfleet.dev/sdk/internal/warm"
)

// Policy reviews objects of type T, in a context of type C. Each point's constant, such as [PointAdmission], tells
// which types fit. It can read within its Module's grant, and can never write.
type Policy[T, C any] struct {
	Name string
	// Review gives the verdict. An error, or an object that does not fit T, is a failure: it stops the object, unless
	// the Module ignores failures.
	Review func(Review[T, C]) (Verdict, error)
	// Attachments attach nothing: `wasmfleet deploy` shows them, and copies them into the Module.
	Attachments []Attachment
}

// Review is what a policy is asked.
type Review[T, C any] struct {
	Point   string
	Object  T
	Context C
}

// Verdict is a policy's answer. The zero value is none, and so a failure.
type Verdict struct {
	isGiven, denies bool
	reason          string
	changed         any
}

// Allow lets the object go on unchanged.
func Allow() Verdict { return Verdict{isGiven: true} }

// Deny stops the object, and the user is shown the reason.
func Deny(reason string) Verdict { return Verdict{isGiven: true, denies: true, reason: reason} }

// Change has this object go on in its place. Fields that the policy's type does not know are kept, except in changed
// items of a list that has grown or shrunk.
func Change(object any) Verdict { return Verdict{isGiven: object != nil, changed: object} }

// Denied returns the reason, if the verdict is [Deny].
func (v Verdict) Denied() (reason string, ok bool) { return v.reason, v.denies }

// Changed returns the object, if the verdict is [Change].
func (v Verdict) Changed() (object any, ok bool) { return v.changed, v.changed != nil }

// AnyPolicy is a [Policy] of any types.
type AnyPolicy interface {
	name() string
	describe() ([]attachment, error)
	review(host.Question) (host.Verdict, error)
}

func (p Policy[T, C]) name() string { return p.Name }

func (p Policy[T, C]) describe() (attachments []attachment, err error) {
	warm.Note[T]()
	warm.Note[C]()
	if p.Review == nil {
		return nil, fmt.Errorf("the policy %q needs Review", p.Name)
	}
	for _, wanted := range p.Attachments {
		attachments = append(attachments, attachment{p.Name, wanted})
	}
	return attachments, nil
}

func (p Policy[T, C]) review(question host.Question) (answer host.Verdict, err error) {
	review := Review[T, C]{Point: question.Point}
	if review.Object, err = document.Decode[T](question.Object); err != nil {
		return answer, fmt.Errorf("cannot read the object: %w", err)
	}
	if review.Context, err = document.Decode[C](question.Context); err != nil {
		return answer, fmt.Errorf("cannot read the context: %w", err)
	}
	verdict, err := p.Review(review)
	switch {
	case err != nil:
		return answer, err
	case !verdict.isGiven:
		return answer, errors.New("the policy returned neither a verdict nor an error")
	case verdict.changed == nil:
		return host.Verdict{Denies: verdict.denies, Reason: verdict.reason}, nil
	}
	answer.Change, err = document.Change[T](question.Object, verdict.changed)
	// Leaving out every item of a list often gives a nil slice.
	if answer.Change == "null" && question.Object[0] == '[' {
		answer.Change = "[]"
	}
	return answer, err
}
