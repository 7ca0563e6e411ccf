package controllerruntime

import (
	"errors"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"wasmfleet.dev/sdk"
	"wasmfleet.dev/sdk/internal/host"
)

func TestOnlyTheServersOwn404IsNotFound(t *testing.T) {
	isTerminating := func(err error) bool { return apierrors.HasStatusCause(err, "NamespaceTerminating") }
	for i, c := range []struct {
		given host.Error
		is    func(error) bool
		class error
	}{
		{host.Error{Case: host.API, Code: 404, Reason: "NotFound"}, apierrors.IsNotFound, nil},
		{host.Error{Case: host.API, Code: 409, Reason: "AlreadyExists", Details: "{"}, apierrors.IsAlreadyExists, nil},
		{host.Error{Case: host.API, Code: 403, Details: `{"causes": [{"reason": "NamespaceTerminating"}]}`}, isTerminating, nil},
		{host.Error{Case: host.Denied}, apierrors.IsForbidden, sdk.ErrDenied},
		{host.Error{Case: host.Refused}, apierrors.IsForbidden, sdk.ErrRefused},
		{host.Error{Case: host.PolicyFailed}, apierrors.IsInternalError, sdk.ErrPolicyFailed},
		{host.Error{Case: host.NotSynced}, apierrors.IsServiceUnavailable, sdk.ErrNotSynced},
		{host.Error{Case: host.Invalid}, apierrors.IsBadRequest, sdk.ErrInvalid},
		{host.Error{Case: host.UnknownKind}, meta.IsNoMatchError, sdk.ErrUnknownKind},
		{host.Error{Case: host.BadConnection}, nil, sdk.ErrBadConnection},
		{host.Error{Case: host.Unreachable}, nil, sdk.ErrUnreachable},
		{host.Error{Case: host.Other}, nil, nil},
	} {
		c.given.Message = "the reason"
		err := fromHost(&c.given, schema.GroupVersionKind{})
		if err.Error() != "the reason" || apierrors.IsNotFound(err) != (c.given.Code == 404) ||
			c.is != nil && !c.is(err) || c.class != nil && !errors.Is(err, c.class) {
			t.Errorf("case %d gave %#v", i, err)
		}
	}
}
