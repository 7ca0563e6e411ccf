// Package dns is a client for an imaginary DNS service. Put your own service's client in its place.
package dns

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
)

// Record points a hostname at a target.
type Record struct {
	Hostname string `json:"hostname"`
	Target   string `json:"target"`
}

// Client calls the service. It holds no token: the host can add one from a Secret, as module.yaml shows.
type Client struct {
	// URL ends in a slash.
	URL string
}

// Put creates or replaces the record with this id.
func (c Client) Put(ctx context.Context, id string, record Record) error {
	body, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return c.send(ctx, http.MethodPut, id, body)
}

// Delete removes the record with this id. That it has gone already is no error.
func (c Client) Delete(ctx context.Context, id string) error {
	return c.send(ctx, http.MethodDelete, id, nil)
}

func (c Client) send(ctx context.Context, method, id string, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, method, c.URL+"records/"+id, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 == 2 || method == http.MethodDelete && response.StatusCode == http.StatusNotFound {
		return nil
	}
	// The text only adds to the status, so a failure to read it changes nothing.
	text, _ := io.ReadAll(io.LimitReader(response.Body, 200))
	return fmt.Errorf("the DNS service answered %d: %s", response.StatusCode, text)
}
