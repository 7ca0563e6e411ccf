// This takes the place of the library's file of the same name. A guest has no sockets, so every Transport hands its
// requests to the host, whichever client or library made it.

package http

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"
	_ "unsafe"
)

//go:linkname wasmfleetSend wasmfleet.dev/sdk.sendHTTP
func wasmfleetSend(method, scheme, authority, target string, header map[string][]string, body []byte,
	timeout time.Duration) (status int, _ map[string][]string, _ []byte, _ error)

// RoundTrip waits for the whole answer. The host makes the connection, so the Transport's settings have no effect.
func (t *Transport) RoundTrip(req *Request) (*Response, error) {
	var body []byte
	if req.Body != nil {
		var err error
		body, err = io.ReadAll(req.Body)
		req.Body.Close()
		if err != nil {
			return nil, err
		}
	}
	if tls := t.TLSClientConfig; tls != nil && (len(tls.Certificates) > 0 || tls.GetClientCertificate != nil) {
		return nil, errors.New("a guest cannot present a client certificate")
	}
	if err := context.Cause(req.Context()); err != nil {
		return nil, err
	}
	var timeout time.Duration
	deadline, hasDeadline := req.Context().Deadline()
	if hasDeadline {
		if timeout = time.Until(deadline); timeout <= 0 {
			return nil, context.DeadlineExceeded
		}
	}

	method := valueOrDefault(req.Method, MethodGet)
	status, header, answer, err := wasmfleetSend(
		method, req.URL.Scheme, req.URL.Host, req.URL.RequestURI(), wasmfleetHeader(req), body, timeout)
	if err != nil {
		if hasDeadline && time.Until(deadline) <= 0 {
			err = fmt.Errorf("%w: %w", err, context.DeadlineExceeded)
		}
		return nil, err
	}
	response := &Response{
		Status:        strconv.Itoa(status) + " " + StatusText(status),
		StatusCode:    status,
		Proto:         "HTTP/1.1",
		ProtoMajor:    1,
		ProtoMinor:    1,
		Header:        Header{},
		Body:          io.NopCloser(bytes.NewReader(answer)),
		ContentLength: int64(len(answer)),
		Request:       req,
	}
	for name, values := range header {
		response.Header[CanonicalHeaderKey(name)] = values
	}
	if method == MethodHead {
		if response.ContentLength, err = strconv.ParseInt(response.Header.Get("Content-Length"), 10, 64); err != nil {
			response.ContentLength = -1
		}
	}
	return response, nil
}

// wasmfleetHeader leaves out what describes the connection. Another Host is passed on, for the host to refuse.
func wasmfleetHeader(req *Request) Header {
	header := Header{}
	for name, values := range req.Header {
		switch CanonicalHeaderKey(name) {
		case "Connection", "Content-Length", "Host", "Keep-Alive", "Transfer-Encoding":
		default:
			header[name] = values
		}
	}
	if req.Host != "" && req.Host != req.URL.Host {
		header.Set("Host", req.Host)
	}
	return header
}
