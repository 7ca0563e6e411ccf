package host

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"wasmfleet.dev/sdk/internal/wasihttp"
)

const writeBytes = 4096

type HTTPRequest struct {
	// Target is the path with the query.
	Method, Scheme, Authority, Target string
	Header                            map[string][]string
	Body                              []byte
	// Timeout is the host's if it is zero.
	Timeout time.Duration
}

type HTTPResponse struct {
	Status int
	Header map[string][]string
	Body   []byte
}

var httpCases = map[string]ErrorCase{
	"denied": Denied, "not-synced": NotSynced, "bad-connection": BadConnection, "unreachable": Unreachable,
	"invalid": Invalid,
}

// Send makes one whole exchange through wasi:http. No other goroutine runs meanwhile.
func Send(request HTTPRequest) (HTTPResponse, error) {
	defer begin()()
	outgoing, err := request.head()
	if err != nil {
		return HTTPResponse{}, err
	}
	body := outgoing.Body()
	pending, code := outgoing.Handle(request.Timeout)
	if code != nil {
		body.Drop()
		return HTTPResponse{}, httpError(code)
	}
	defer pending.Drop()
	if code := body.Write(slices.Chunk(request.Body, writeBytes)); code != nil {
		return HTTPResponse{}, httpError(code)
	}
	response, code := pending.Wait()
	if code != nil {
		return HTTPResponse{}, httpError(code)
	}
	defer response.Drop()
	header := response.Header()
	answer, isWhole := response.ReadAll()
	if !isWhole {
		return HTTPResponse{}, &Error{Case: Unreachable, Message: "the answer broke off"}
	}
	return HTTPResponse{response.Status(), header, answer}, nil
}

func (r HTTPRequest) head() (wasihttp.Request, error) {
	fields := wasihttp.NewFields()
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		for _, value := range r.Header[name] {
			if !fields.Append(text(name), value) {
				fields.Drop()
				message := fmt.Sprintf("the header %s cannot be set, or has a control character", name)
				return 0, &Error{Case: Invalid, Message: message}
			}
		}
	}
	outgoing := wasihttp.NewRequest(fields)
	isHTTP := r.Scheme == "https" || r.Scheme == "http"
	if !isHTTP || !outgoing.Address(text(r.Method), r.Scheme == "https", text(r.Authority), text(r.Target)) {
		outgoing.Drop()
		return 0, &Error{Case: Invalid, Message: "it needs a method and a URL like https://example.com/a%20b"}
	}
	return outgoing, nil
}

func httpError(code *wasihttp.ErrorCode) error {
	if code.Text == "" {
		return &Error{Case: Invalid, Message: fmt.Sprintf("the request is not valid HTTP: error-code %d", code.Case)}
	}
	name, cause, _ := strings.Cut(code.Text, ": ")
	if known, ok := httpCases[name]; ok {
		return &Error{Case: known, Message: cause}
	}
	return &Error{Case: Other, Message: strings.TrimPrefix(code.Text, "other: ")}
}
