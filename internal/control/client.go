package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/postern-proxy/postern/internal/fleet"
	"github.com/postern-proxy/postern/internal/hatch"
	"github.com/postern-proxy/postern/internal/ownclient"
	"github.com/postern-proxy/postern/internal/signed"
	"github.com/postern-proxy/postern/internal/visible"
)

// Client sends one request to the API by either way in, and returns the body of its yes.
type Client func(ctx context.Context, method, target string, body []byte) ([]byte, error)

// Local reaches the serve that uses a state folder. There may be several only if they share a store.
func Local(ctx context.Context, stateDir string, shared bool) (Client, error) {
	answers, err := hatch.AskAll[Page](ctx, stateDir, sandboxesPath+"?after=~") // no name sorts after that
	answers = slices.DeleteFunc(answers, func(a hatch.Answer[Page]) bool { return a.From.Kind != hatch.Serve })
	switch {
	case err != nil:
		return nil, err
	case len(answers) == 0:
		return nil, fmt.Errorf("no serve answers in %s: name its config with --config, or its admin listener with --url", stateDir)
	case len(answers) > 1 && !shared:
		return nil, fmt.Errorf("%s and %s both use %s, and share no store: give each its own state_dir", answers[0].From, answers[1].From, stateDir)
	}
	return func(ctx context.Context, method, target string, body []byte) ([]byte, error) {
		return hatch.Call[json.RawMessage](ctx, answers[0].From, method, target, body)
	}, nil
}

// Remote reaches an admin listener, whose certificate chains to caFile or else to the system's roots.
func Remote(origin, caFile string, key signed.Key) (Client, error) {
	if err := ownclient.CheckSecure(origin); err != nil {
		return nil, err
	}
	client, err := ownclient.New(caFile)
	return func(ctx context.Context, method, target string, body []byte) ([]byte, error) {
		r, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(origin, "/")+target, bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		r.Header.Set("Content-Type", "application/json")
		r.Header.Set("Authorization", signed.Sign(key, method, r.URL.RequestURI(), body, time.Now()).String())
		response, err := client.Do(r)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		return bodyOfYes(response)
	}, err
}

func bodyOfYes(response *http.Response) ([]byte, error) {
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode < http.StatusMultipleChoices {
		return body, err
	}
	var no failure
	if json.Unmarshal(body, &no) != nil || no.Message == "" {
		return nil, fmt.Errorf("the answer has the status %d, and is not the control API's", response.StatusCode)
	}
	return nil, errors.New(visible.Text(no.Message))
}

func call[T any](ctx context.Context, c Client, method, target string, body []byte) (result T, err error) {
	if body, err = c(ctx, method, target, body); err == nil {
		err = json.Unmarshal(body, &result)
	}
	return result, err
}

// Add registers a sandbox.
func (c Client) Add(ctx context.Context, request fleet.Request) (fleet.Added, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return fleet.Added{}, err
	}
	return call[fleet.Added](ctx, c, http.MethodPost, sandboxesPath, body)
}

// Remove ends a sandbox.
func (c Client) Remove(ctx context.Context, name string) (fleet.Sandbox, error) {
	if strings.Trim(name, ".") == "" { // it would name another path
		return fleet.Sandbox{}, fleet.ErrNotFound
	}
	return call[fleet.Sandbox](ctx, c, http.MethodDelete, sandboxesPath+"/"+url.PathEscape(name), nil)
}

// List reads every page.
func (c Client) List(ctx context.Context) ([]fleet.Sandbox, error) {
	all, after := []fleet.Sandbox{}, ""
	for {
		page, err := call[Page](ctx, c, http.MethodGet, sandboxesPath+"?after="+url.QueryEscape(after), nil)
		if all = append(all, page.Sandboxes...); err != nil || page.Next <= after {
			return all, err
		}
		after = page.Next
	}
}
