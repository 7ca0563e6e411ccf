//go:build wasip1

package wasihttp

//go:wasmimport wasi:http/types@0.2.0 [constructor]fields
func NewFields() Fields

//go:wasmimport wasi:http/types@0.2.0 [method]fields.append
func appendField(f Fields, name, value string, result *answer)

//go:wasmimport wasi:http/types@0.2.0 [method]fields.entries
func entries(f Fields, result *answer)

//go:wasmimport wasi:http/types@0.2.0 [resource-drop]fields
func dropFields(f Fields)

//go:wasmimport wasi:http/types@0.2.0 [constructor]outgoing-request
func NewRequest(headers Fields) Request

//go:wasmimport wasi:http/types@0.2.0 [method]outgoing-request.set-method
func setMethod(r Request, tag uint32, other string) (failed bool)

//go:wasmimport wasi:http/types@0.2.0 [method]outgoing-request.set-scheme
func setScheme(r Request, isSome, isHTTPS bool, other string) (failed bool)

//go:wasmimport wasi:http/types@0.2.0 [method]outgoing-request.set-authority
func setAuthority(r Request, isSome bool, authority string) (failed bool)

//go:wasmimport wasi:http/types@0.2.0 [method]outgoing-request.set-path-with-query
func setTarget(r Request, isSome bool, target string) (failed bool)

//go:wasmimport wasi:http/types@0.2.0 [method]outgoing-request.body
func requestBody(r Request, result *answer)

//go:wasmimport wasi:http/types@0.2.0 [resource-drop]outgoing-request
func dropRequest(r Request)

//go:wasmimport wasi:http/types@0.2.0 [constructor]request-options
func newOptions() uint32

//go:wasmimport wasi:http/types@0.2.0 [method]request-options.set-first-byte-timeout
func setTimeout(options uint32, isSome bool, nanoseconds uint64) (failed bool)

//go:wasmimport wasi:http/outgoing-handler@0.2.0 handle
func handle(r Request, isSome bool, options uint32, result *answer)

//go:wasmimport wasi:http/types@0.2.0 [method]outgoing-body.write
func bodyStream(b Body, result *answer)

//go:wasmimport wasi:http/types@0.2.0 [static]outgoing-body.finish
func finish(b Body, isSome bool, trailers Fields, result *answer)

//go:wasmimport wasi:http/types@0.2.0 [resource-drop]outgoing-body
func dropBody(b Body)

//go:wasmimport wasi:io/streams@0.2.0 [method]output-stream.blocking-write-and-flush
func write(stream uint32, bytes *byte, length uint32, result *answer)

//go:wasmimport wasi:io/streams@0.2.0 [resource-drop]output-stream
func dropOutput(stream uint32)

//go:wasmimport wasi:http/types@0.2.0 [method]future-incoming-response.subscribe
func subscribe(p Pending) uint32

//go:wasmimport wasi:http/types@0.2.0 [method]future-incoming-response.get
func get(p Pending, result *answer)

//go:wasmimport wasi:http/types@0.2.0 [resource-drop]future-incoming-response
func dropPending(p Pending)

//go:wasmimport wasi:io/poll@0.2.0 [method]pollable.block
func block(pollable uint32)

//go:wasmimport wasi:io/poll@0.2.0 [resource-drop]pollable
func dropPollable(pollable uint32)

//go:wasmimport wasi:http/types@0.2.0 [method]incoming-response.status
func status(r Response) uint32

//go:wasmimport wasi:http/types@0.2.0 [method]incoming-response.headers
func headers(r Response) Fields

//go:wasmimport wasi:http/types@0.2.0 [method]incoming-response.consume
func consume(r Response, result *answer)

//go:wasmimport wasi:http/types@0.2.0 [resource-drop]incoming-response
func dropResponse(r Response)

//go:wasmimport wasi:http/types@0.2.0 [method]incoming-body.stream
func incomingStream(body uint32, result *answer)

//go:wasmimport wasi:http/types@0.2.0 [resource-drop]incoming-body
func dropIncoming(body uint32)

//go:wasmimport wasi:io/streams@0.2.0 [method]input-stream.blocking-read
func read(stream uint32, length uint64, result *answer)

//go:wasmimport wasi:io/streams@0.2.0 [resource-drop]input-stream
func dropInput(stream uint32)
