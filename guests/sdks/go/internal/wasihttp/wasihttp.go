//go:build wasip1

// Package wasihttp binds wit/http/client.wit. Its caller holds what the host writes, as for the generated bindings.
// Those would leave resources to finalizers, and so drop a parent before its child.
package wasihttp

import (
	"iter"
	"time"
	"unsafe"
)

// Handles of wasi:http's resources.
type (
	Fields   uint32
	Request  uint32
	Body     uint32
	Pending  uint32
	Response uint32
)

// ErrorCode has Text only for internal-error.
type ErrorCode struct {
	Case uint8
	Text string
}

// The places of cases in their variants.
const (
	otherMethod   = 9
	internalError = 38
	streamClosed  = 1
)

const readBytes = 64 << 10

// answer has room for the largest result. Its methods take the offsets of the canonical ABI.
type answer [7]uint64

func (a *answer) tag(at int) uint8   { return *(*uint8)(unsafe.Add(unsafe.Pointer(a), at)) }
func (a *answer) word(at int) uint32 { return *(*uint32)(unsafe.Add(unsafe.Pointer(a), at)) }

func (a *answer) errorCode(at int) *ErrorCode {
	code := &ErrorCode{Case: a.tag(at)}
	if code.Case == internalError && a.tag(at+8) == 1 {
		code.Text = string(list[byte](a.word(at+12), a.word(at+16)))
	}
	return code
}

func list[T any](address, length uint32) []T {
	if length == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Add(nil, address)), length)
}

func (f Fields) Drop()   { dropFields(f) }
func (r Request) Drop()  { dropRequest(r) }
func (b Body) Drop()     { dropBody(b) }
func (p Pending) Drop()  { dropPending(p) }
func (r Response) Drop() { dropResponse(r) }

// Append reports whether the header is allowed.
func (f Fields) Append(name, value string) bool {
	var result answer
	appendField(f, name, value, &result)
	return result.tag(0) == 0
}

// Address reports whether all of these are well formed.
func (r Request) Address(method string, isHTTPS bool, authority, target string) bool {
	return !setMethod(r, otherMethod, method) && !setScheme(r, true, isHTTPS, "") &&
		!setAuthority(r, true, authority) && !setTarget(r, true, target)
}

// Body may be called once.
func (r Request) Body() Body {
	var result answer
	requestBody(r, &result)
	return Body(result.word(4))
}

// Handle starts the request, and uses it up.
func (r Request) Handle(timeout time.Duration) (Pending, *ErrorCode) {
	options := newOptions()
	setTimeout(options, timeout > 0, uint64(timeout))
	var result answer
	if handle(r, true, options, &result); result.tag(0) != 0 {
		return 0, result.errorCode(8)
	}
	return Pending(result.word(8)), nil
}

// Write uses the body up. It is no error that the host stops reading, since its answer says why.
func (b Body) Write(chunks iter.Seq[[]byte]) *ErrorCode {
	var result answer
	bodyStream(b, &result)
	stream := result.word(4)
	for chunk := range chunks {
		if write(stream, &chunk[0], uint32(len(chunk)), &result); result.tag(0) != 0 {
			dropOutput(stream)
			b.Drop()
			return nil
		}
	}
	dropOutput(stream)
	if finish(b, false, 0, &result); result.tag(0) != 0 {
		return result.errorCode(8)
	}
	return nil
}

// Wait may be called once.
func (p Pending) Wait() (Response, *ErrorCode) {
	pollable := subscribe(p)
	block(pollable)
	dropPollable(pollable)
	var result answer
	if get(p, &result); result.tag(16) != 0 {
		return 0, result.errorCode(24)
	}
	return Response(result.word(24)), nil
}

func (r Response) Status() int { return int(status(r)) }

func (r Response) Header() map[string][]string {
	fields := headers(r)
	defer fields.Drop()
	var result answer
	entries(fields, &result)
	header := map[string][]string{}
	for _, entry := range list[[4]uint32](result.word(0), result.word(4)) {
		name := string(list[byte](entry[0], entry[1]))
		header[name] = append(header[name], string(list[byte](entry[2], entry[3])))
	}
	return header
}

// ReadAll may be called once.
func (r Response) ReadAll() (bytes []byte, isWhole bool) {
	var result answer
	consume(r, &result)
	body := result.word(4)
	defer dropIncoming(body)
	incomingStream(body, &result)
	stream := result.word(4)
	defer dropInput(stream)
	for {
		if read(stream, readBytes, &result); result.tag(0) != 0 {
			return bytes, result.tag(4) == streamClosed
		}
		bytes = append(bytes, list[byte](result.word(4), result.word(8))...)
	}
}
