package e2e

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"path/filepath"
	"strings"
	"testing"

	vaultapi "github.com/hashicorp/vault/api"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

func TestOnlyOurCredentialArrives(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		lab.Key()
		api, proxy := serve(lab, echoBody, "credential: {file: key, remove_query: [key]}")
		client, transcript := proxy.Client(v), `{"said": "Bearer ${secret}"}`
		headers := []string{"Authorization", "Bearer ${secret}", "Authorization", "foreign", "X-Api-Key", "foreign", "Cookie", "foreign"}
		if v == rig.HTTP1 {
			headers = append(headers, "Connection", "authorization")
		}
		client.Call("POST", api.URL+"/?a=1&key=foreign", strings.NewReader(transcript), headers...).Want(200, transcript)
		rig.Equal(t, "Authorization", strings.Join(api.Last().Header["Authorization"], ","), bearer)
		wantNotIn(t, fmt.Sprint(api.Last()), "foreign")
		client.Get(api.URL, "X-Other", "${secret}").WantRefusal(refusal.PlaceholderNotAllowed)
	})
}

func TestSecretFileIsReadForEachCall(t *testing.T) {
	lab := parallelLab(t)
	api, proxy := serve(lab, nil, lab.Key())
	client := proxy.Client(rig.HTTP1)
	for _, broken := range []string{"", "first-half\rsecond-half"} {
		lab.Write("key", broken)
		client.Get(api.URL).WantRefusal(refusal.CredentialUnavailable)
	}
	rig.Check(t, os.Remove(filepath.Join(lab.Dir, "key")))
	client.Get(api.URL).WantRefusal(refusal.CredentialUnavailable)
	rig.Equal(t, "requests", len(api.Requests()), 0)
	lab.Key()
	client.Get(api.URL).Want(200, "ok")
	rig.Equal(t, "Authorization", api.Last().Header.Get("Authorization"), bearer)
}

func TestEchoedSecretIsMaskedEverywhere(t *testing.T) {
	rig.EachVersion(t, func(t *testing.T, lab *rig.Lab, v rig.Version) {
		encoded := base64.StdEncoding.EncodeToString([]byte(rig.Secret))
		api, proxy := serve(lab, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Echo", bearer)
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Set("Set-Cookie", "session=minted")
			w.Header().Set(refusal.Header, "forged")
			rig.Send(w, bearer[:15])
			rig.Send(w, bearer[15:]+" "+encoded)
			w.Header().Set(http.TrailerPrefix+"Late", bearer)
		}, lab.Key())
		client, hint := proxy.Client(v), ""
		trace := &httptrace.ClientTrace{Got1xxResponse: func(_ int, h textproto.MIMEHeader) error { hint = h.Get("Echo"); return nil }}
		reply := client.Do(client.Request("GET", api.URL, nil).WithContext(httptrace.WithClientTrace(t.Context(), trace)))
		for _, echo := range []string{hint, reply.Header.Get("Echo"), reply.Text, reply.Trailer.Get("Late")} {
			wantIn(t, echo, "Bearer ")
			wantNotIn(t, echo, rig.Secret[8:], encoded[4:30])
		}
		wantNotIn(t, fmt.Sprint(reply.Header), "minted", "forged")
		rig.Equal(t, "the body's length", len(reply.Text), len(bearer)+1+len(encoded))
	})
}

func vaultConfig(lab *rig.Lab, address, token string) string {
	return fmt.Sprintf("vault: {address: %q, auth: {token_file: %q}}\n", address, lab.Write("token", token))
}

func TestVaultIsReadForEachCallAndFailsClosed(t *testing.T) {
	lab, vault := parallelLab(t), testenv.StartVault(t)
	rig.Check(t, vault.Client.Sys().Mount("old", &vaultapi.MountInput{Type: "kv", Options: map[string]string{"version": "1"}}))
	kv1, kv2, origin := vault.Client.KVv1("old"), vault.Client.KVv2("secret"), lab.Origin(apiName, nil)
	proxy := lab.Start(vaultConfig(lab, vault.Address, vault.Token) + routes(
		origin.Route("paths: [/kv1]", "credential: {vault: {path: old/planted-place, field: key}}"),
		origin.Route("paths: [/kv2]", "credential: {vault: {path: secret/planted-place, field: key}}"),
	))
	client, paths := proxy.Client(rig.HTTP1), []string{"/kv1", "/kv2"}
	rotate := func(value string) {
		t.Helper()
		rig.Check(t, kv1.Put(t.Context(), "planted-place", map[string]any{"key": value}))
		_, err := kv2.Put(t.Context(), "planted-place", map[string]any{"key": value})
		rig.Check(t, err)
		for _, path := range paths {
			client.Get(origin.URL+path).Want(200, "ok")
			rig.Equal(t, path, origin.Last().Header.Get("Authorization"), "Bearer "+value)
		}
	}
	wantClosed := func(state string) {
		t.Helper()
		before := len(origin.Requests())
		for _, path := range paths {
			wantNotIn(t, client.Get(origin.URL+path).WantRefusal(refusal.CredentialUnavailable).Text, "planted", "127.0.0.1")
		}
		rig.Equal(t, "requests with Vault "+state, len(origin.Requests()), before)
	}

	rotate("planted-value-one")
	rotate("planted-value-two")
	rig.Equal(t, "the logged version", proxy.Lines(4)[3].VaultVersion, 2)

	rig.Check(t, errors.Join(kv1.Delete(t.Context(), "planted-place"), kv2.Delete(t.Context(), "planted-place")))
	wantClosed("emptied")
	rotate("planted-value-three")

	vault.Freeze()
	wantClosed("frozen")
	vault.Thaw()
	rotate("planted-value-four")

	rig.Check(t, vault.Client.Sys().Seal())
	wantClosed("sealed")
	proxy.Stop()
	wantNotIn(t, proxy.Output(), "planted", vault.Token)
}

func TestRoutesWithNoCredentialWorkWhileVaultIsDownAtStart(t *testing.T) {
	lab := parallelLab(t)
	down := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer down.Close()
	keyed, open := lab.Origin(apiName, nil), lab.Origin("open.example.com", nil)
	client := lab.Start(vaultConfig(lab, down.URL, "unused-token") +
		routes(keyed.Route("credential: {vault: {path: secret/a, field: key}}"), open.Route())).Client(rig.HTTP2)
	client.Get(open.URL).Want(200, "ok")
	client.Get(keyed.URL).WantRefusal(refusal.CredentialUnavailable)
	rig.Equal(t, "requests", len(keyed.Requests()), 0)
}
