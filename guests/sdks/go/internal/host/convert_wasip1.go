package host

import (
	"strings"
	"unicode/utf8"

	"wasmfleet.dev/sdk/internal/abi"
	read "wasmfleet.dev/sdk/internal/bindings/wasmfleet_guest_read"
	types "wasmfleet.dev/sdk/internal/bindings/wasmfleet_guest_types"
	write "wasmfleet.dev/sdk/internal/bindings/wasmfleet_guest_write"
)

// A Go string may hold any bytes, but one that is not UTF-8 traps at the boundary.
func text(s string) string {
	// This is much the quicker check.
	if utf8.ValidString(s) {
		return s
	}
	return strings.ToValidUTF8(s, "\uFFFD")
}

func optional(s string) abi.Option[string] {
	if s == "" {
		return abi.None[string]()
	}
	return abi.Some(text(s))
}

func each[A, B any](items []A, convert func(A) B) []B {
	converted := make([]B, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func (k Kind) lower() types.Kind {
	return types.Kind{ApiVersion: text(k.APIVersion), Kind: text(k.Kind)}
}

func (s SecretKey) lower() types.SecretKey {
	return types.SecretKey{Namespace: text(s.Namespace), Name: text(s.Name), Key: text(s.Key)}
}

func (c Cluster) lower() types.Cluster {
	switch {
	case c.Name != nil:
		return types.MakeClusterNamed(text(*c.Name))
	case c.Kubeconfig != nil:
		return types.MakeClusterKubeconfig(c.Kubeconfig.lower())
	case c.Endpoint != nil:
		e := c.Endpoint
		endpoint := types.Endpoint{Url: text(e.URL), Token: e.Token.lower(), Options: optional(e.Options)}
		if e.CA != (SecretKey{}) {
			endpoint.Ca = abi.Some(e.CA.lower())
		}
		return types.MakeClusterEndpoint(endpoint)
	}
	return types.MakeClusterLocal()
}

func (q Query) lower() read.Query {
	query := read.Query{
		Cluster:   q.Cluster.lower(),
		Kind:      q.Kind.lower(),
		Namespace: optional(q.Namespace),
		Fields:    each(q.Fields, text),
		Mode:      read.Mode(q.Mode),
		Options:   optional(q.Options),
	}
	if q.WakeOn != nil {
		query.WakeOn = abi.Some(each(q.WakeOn, text))
	}
	return query
}

func (o Operation) lower() write.Operation {
	return write.Operation{
		Cluster:      o.Cluster.lower(),
		Kind:         o.Kind.lower(),
		Namespace:    optional(o.Namespace),
		Name:         optional(o.Name),
		Subresource:  optional(o.Subresource),
		FieldManager: optional(o.FieldManager),
		Change:       o.change(),
		Fields:       each(o.Fields, text),
		Options:      optional(o.Options),
	}
}

func (o Operation) change() write.Change {
	switch body := text(o.Body); o.Change {
	case Create:
		return write.MakeChangeCreate(body)
	case Replace:
		return write.MakeChangeReplace(body)
	case Apply:
		return write.MakeChangeApply(write.Apply{Object: body, Force: o.Force})
	case MergePatch:
		return write.MakeChangeMergePatch(body)
	case StrategicPatch:
		return write.MakeChangeStrategicPatch(body)
	case JSONPatch:
		return write.MakeChangeJsonPatch(body)
	}
	return write.MakeChangeDelete(write.Deletion{
		Propagation:     write.Propagation(o.Deletion.Propagation),
		Uid:             optional(o.Deletion.UID),
		ResourceVersion: optional(o.Deletion.ResourceVersion),
	})
}

func liftResource(r read.ApiResource) Resource {
	return Resource{Kind{r.Kind.ApiVersion, r.Kind.Kind}, r.Plural, r.Namespaced, r.Preferred, r.Verbs}
}

func lift[T any](result abi.Result[T, types.Error]) (T, error) {
	if result.Tag() == abi.ResultOk {
		return result.Ok(), nil
	}
	e := result.Err()
	err := &Error{Case: ErrorCase(e.Tag())}
	switch err.Case {
	case API:
		status := e.Api()
		err.Code, err.Reason, err.Message = int(status.Code), status.Reason, status.Message
		err.Details = status.Details.Some()
	case Denied:
		err.Message = e.Denied()
	case Refused:
		err.Message = e.Refused()
	case PolicyFailed:
		err.Message = e.PolicyFailed()
	case UnknownKind:
		err.Message = e.UnknownKind()
	case NotSynced:
		err.Message = e.NotSynced()
	case BadConnection:
		err.Message = e.BadConnection()
	case Unreachable:
		err.Message = e.Unreachable()
	case Invalid:
		err.Message = e.Invalid()
	case Other:
		err.Message = e.Other()
	}
	return result.Ok(), err
}
