// Package control is the API by which a platform adds and removes sandboxes:
// signed on the admin listener, and plain on the owner's socket. docs/openapi.yaml describes it.
package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	strictjson "github.com/go-json-experiment/json"

	"github.com/postern-proxy/postern/internal/fleet"
	"github.com/postern-proxy/postern/internal/hatch"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/internal/visible"
	"github.com/postern-proxy/postern/rules"
)

const (
	sandboxesPath = "/v1/sandboxes"
	// pageSize, in bytes, keeps an answer within what a careful client reads.
	pageSize = 512 << 10
)

// API acts for whoever reaches it. Signed and Mount say who does.
type API struct {
	Registry *fleet.Registry
	Policy   func() *rules.Policy
	// Log is told of each sandbox that is added or removed.
	Log func(*telemetry.Record)
}

// Page is a part of the list.
type Page struct {
	Sandboxes []fleet.Sandbox `json:"sandboxes"`
	// Next is the value of after that gives the next Page, if there is one.
	Next string `json:"next,omitempty"`
}

// Mount adds the API to the owner's socket.
func (a API) Mount(mux *http.ServeMux) {
	mux.Handle("POST "+sandboxesPath, hatch.JSON(a.add))
	mux.Handle("GET "+sandboxesPath, hatch.JSON(a.list))
	mux.Handle("DELETE "+sandboxesPath+"/{name}", hatch.JSON(a.remove))
}

func (a API) add(r *http.Request) (fleet.Added, error) {
	request, err := readRequest(r.Body)
	if err != nil {
		return fleet.Added{}, fmt.Errorf("%w: %.300s", fleet.ErrInvalid, visible.Text(err.Error()))
	}
	added, err := a.Registry.Add(r.Context(), request)
	if err == nil {
		a.log(telemetry.SandboxAdded, added.Sandbox)
	}
	return added, err
}

func readRequest(from io.Reader) (request fleet.Request, err error) {
	body, err := io.ReadAll(from) // both ways in bound it
	if err != nil {
		return request, err
	}
	// Many encoders write an empty list as null, which must not pass for a list left out: that is every route.
	var given struct{ Routes json.RawMessage }
	if json.Unmarshal(body, &given) == nil && string(given.Routes) == "null" {
		return request, errors.New("routes is null: write [] for no route, or leave it out for every route")
	}
	// encoding/json would take a repeated key, or one in another case.
	err = strictjson.Unmarshal(body, &request, strictjson.RejectUnknownMembers(true))
	return request, err
}

func (a API) list(r *http.Request) (Page, error) {
	all, err := a.Registry.List(r.URL.Query().Get("after"))
	size := 0
	for i, sandbox := range all {
		encoded, _ := json.Marshal(sandbox)
		if size += len(encoded); size > pageSize {
			return Page{all[:i+1], sandbox.Name}, nil
		}
	}
	return Page{Sandboxes: all}, err
}

func (a API) remove(r *http.Request) (fleet.Sandbox, error) {
	removed, err := a.Registry.Remove(r.Context(), r.PathValue("name"))
	if err == nil {
		a.log(telemetry.SandboxRemoved, removed)
	}
	return removed, err
}

func (a API) log(event telemetry.Event, s fleet.Sandbox) {
	record := telemetry.Begin(event, s.Source)
	record.Sandbox = s.Name
	a.Log(&record)
}
