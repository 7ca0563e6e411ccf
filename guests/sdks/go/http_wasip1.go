package sdk

import (
	"time"
	_ "unsafe"

	"wasmfleet.dev/sdk/internal/host"
)

// sendHTTP is called from _std/net/http, which cannot import the SDK or name its types.
//
//lint:ignore U1000 net/http calls it.
//go:linkname sendHTTP
func sendHTTP(method, scheme, authority, target string, header map[string][]string, body []byte,
	timeout time.Duration) (int, map[string][]string, []byte, error) {
	response, err := host.Send(host.HTTPRequest{
		Method: method, Scheme: scheme, Authority: authority, Target: target, Header: header, Body: body, Timeout: timeout,
	})
	return response.Status, response.Header, response.Body, fromHost(err)
}
