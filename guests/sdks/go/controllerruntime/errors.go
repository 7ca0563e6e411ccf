package controllerruntime

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"wasmfleet.dev/sdk"
	"wasmfleet.dev/sdk/internal/host"
)

// hostError is a failure that is not the API server's. It wraps the error that controller-runtime's client returns in
// the nearest case, and the SDK's own.
type hostError struct {
	message string
	causes  []error
}

func (e *hostError) Error() string   { return e.message }
func (e *hostError) Unwrap() []error { return e.causes }

// fromHost turns a failed call about this kind into an error for apierrors and meta. Only the API server's own 404
// becomes NotFound.
func fromHost(err error, gvk schema.GroupVersionKind) error {
	e, ok := errors.AsType[*host.Error](err)
	if !ok {
		return err
	}
	like := func(code int, reason metav1.StatusReason, class error) error {
		return &hostError{e.Message, []error{statusError(code, reason, e.Message), class}}
	}
	switch e.Case {
	case host.API:
		refusal := statusError(e.Code, metav1.StatusReason(e.Reason), e.Message)
		// Unreadable details leave the code and the reason to go by.
		_ = json.Unmarshal([]byte(e.Details), &refusal.ErrStatus.Details)
		return refusal
	case host.Denied:
		return like(http.StatusForbidden, metav1.StatusReasonForbidden, sdk.ErrDenied)
	case host.Refused:
		return like(http.StatusForbidden, metav1.StatusReasonForbidden, sdk.ErrRefused)
	case host.PolicyFailed:
		return like(http.StatusInternalServerError, metav1.StatusReasonInternalError, sdk.ErrPolicyFailed)
	case host.NotSynced:
		return like(http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable, sdk.ErrNotSynced)
	case host.Invalid:
		return invalid("%s", e.Message)
	case host.UnknownKind:
		noMatch := &meta.NoKindMatchError{GroupKind: gvk.GroupKind(), SearchedVersions: []string{gvk.Version}}
		return &hostError{e.Message, []error{noMatch, sdk.ErrUnknownKind}}
	case host.BadConnection:
		return &hostError{e.Message, []error{sdk.ErrBadConnection}}
	case host.Unreachable:
		return &hostError{e.Message, []error{sdk.ErrUnreachable}}
	}
	return errors.New(e.Message)
}

// invalid is for a call that can never succeed.
func invalid(format string, args ...any) error {
	refusal := apierrors.NewBadRequest(fmt.Sprintf(format, args...))
	return &hostError{refusal.Error(), []error{refusal, sdk.ErrInvalid}}
}

func statusError(code int, reason metav1.StatusReason, message string) *apierrors.StatusError {
	status := metav1.Status{Status: metav1.StatusFailure, Code: int32(code), Reason: reason, Message: message}
	return &apierrors.StatusError{ErrStatus: status}
}
