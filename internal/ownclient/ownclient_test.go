package ownclient

import (
	"crypto/tls"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/postern-proxy/postern/internal/testenv"
)

func TestOnlyATrustedDirectAndSmallAnswerIsRead(t *testing.T) {
	ca, mux := testenv.NewCA(t), http.NewServeMux()
	mux.HandleFunc("/fits", func(w http.ResponseWriter, _ *http.Request) { w.Write(make([]byte, maxReply)) })
	mux.HandleFunc("/large", func(w http.ResponseWriter, _ *http.Request) { w.Write(make([]byte, maxReply+1)) })
	mux.Handle("/moved", http.RedirectHandler("/fits", http.StatusFound))
	server := httptest.NewUnstartedServer(mux)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Leaf("127.0.0.1")}}
	server.StartTLS()
	defer server.Close()

	for _, c := range []struct {
		caFile, path string
		works        bool
	}{{ca.File, "/fits", true}, {ca.File, "/large", false}, {ca.File, "/moved", false}, {testenv.NewCA(t).File, "/fits", false}} {
		client, err := New(c.caFile)
		if err != nil {
			t.Fatal(err)
		}
		response, err := client.Get(server.URL + c.path)
		if err == nil {
			_, err = io.Copy(io.Discard, response.Body)
			response.Body.Close()
		}
		if (err == nil) != c.works {
			t.Errorf("%+v: error %v", c, err)
		}
	}
}

func TestPlainHTTPIsSecureOnlyOnLoopback(t *testing.T) {
	for url, want := range map[string]bool{
		"https://id.example.com": true, "http://127.0.0.1:8200/x": true, "http://[::1]": true,
		"http://id.example.com": false, "http://127.0.0.1.example.com": false, "javascript:x": false, "https:": false, "": false,
	} {
		if err := CheckSecure(url); (err == nil) != want {
			t.Errorf("%q: error %v", url, err)
		}
	}
}
