package jwtcheck

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"github.com/postern-proxy/postern/internal/ownclient"
)

const (
	maxKeys    = 100
	maxKeyFile = 1 << 20
)

// source is where an entry's keys come from. Entries that agree on it share them, across reloads too.
type source struct{ issuer, file, url, caFile string }

type keySet struct {
	Keys []json.RawMessage `json:"keys"`
}

// keys returns the public signing keys. Others, such as those of an unknown type, are passed over.
func (s source) keys(ctx context.Context) (keys []jose.JSONWebKey, err error) {
	var set keySet
	if s.file != "" {
		set, err = s.read()
	} else {
		set, err = s.fetch(ctx)
	}
	if err != nil {
		return nil, err
	}
	if set.Keys == nil || len(set.Keys) > maxKeys {
		return nil, refuse("the issuer's key set has no list of keys, or too long a list")
	}
	for _, text := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(text) == nil && key.IsPublic() && (key.Use == "" || key.Use == "sig") {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

func (s source) read() (set keySet, err error) {
	file, err := os.Open(s.file)
	if err != nil {
		return set, refuse("jwks_file cannot be read")
	}
	defer file.Close()
	if json.NewDecoder(io.LimitReader(file, maxKeyFile)).Decode(&set) != nil {
		return set, refuse("jwks_file is not a key set")
	}
	return set, nil
}

func (s source) fetch(ctx context.Context) (set keySet, err error) {
	client, err := ownclient.New(s.caFile)
	if err != nil {
		return set, refuse("the jwt's ca_file cannot be read")
	}
	defer client.CloseIdleConnections()
	url := s.url
	if url == "" {
		var found struct {
			Issuer string `json:"issuer"`
			Keys   string `json:"jwks_uri"`
		}
		if err := get(ctx, client, strings.TrimSuffix(s.issuer, "/")+"/.well-known/openid-configuration", &found); err != nil {
			return set, err
		}
		if found.Issuer != s.issuer {
			return set, refuse("discovery names another issuer")
		}
		url = found.Keys
	}
	err = get(ctx, client, url, &set)
	return set, err
}

func get[T any](ctx context.Context, client *http.Client, url string, into *T) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil || ownclient.CheckSecure(url) != nil {
		return refuse("the issuer's keys are not at an https URL")
	}
	response, err := client.Do(request)
	if err != nil {
		return refuse("the issuer is unreachable or untrusted")
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK || json.NewDecoder(response.Body).Decode(into) != nil {
		return refuse("the issuer did not give its keys")
	}
	return nil
}
