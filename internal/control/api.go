// Package control is the API by which a platform adds and removes sandboxes:
// signed on the admin listener, and plain on the owner's socket. docs/openapi.yaml describes it.
package control

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	strictjson "github.com/go-json-experiment/json"

	"github.com/postern-proxy/postern/internal/fleet"
	"github.com/postern-proxy/postern/internal/hatch"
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
	var request fleet.Request
	body, err := io.ReadAll(r.Body) // both ways in bound it
	if err == nil {
		// encoding/json would take a repeated key, or one in another case.
		err = strictjson.Unmarshal(body, &request, strictjson.RejectUnknownMembers(true))
	}
	if err != nil {
		return fleet.Added{}, fmt.Errorf("%w: %.300s", fleet.ErrInvalid, visible.Text(err.Error()))
	}
	return a.Registry.Add(r.Context(), a.Policy(), request)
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
	return a.Registry.Remove(r.Context(), r.PathValue("name"))
}
