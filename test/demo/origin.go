package main

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"

	"github.com/postern-proxy/postern/internal/testenv"
)

const (
	apiHost     = "api.example.com"
	privateHost = "intranet.example.com"
	welcome     = "Welcome. Your key is valid."
	echoPrefix  = "You sent Authorization: "
	hugeSize    = 9 << 20
)

// startOrigin serves HTTPS on loopback and returns its port.
func startOrigin(t testenv.T, ca *testenv.CA, key string) string {
	api := http.NewServeMux()
	api.HandleFunc("/whoami", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintln(w, welcome)
	})
	api.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintln(w, echoPrefix+r.Header.Get("Authorization"))
	})
	api.Handle("/redirect", http.RedirectHandler("https://elsewhere.example.com/", http.StatusFound))
	api.HandleFunc("/huge", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(hugeSize))
		w.Write(make([]byte, hugeSize))
	})

	origin := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+key {
			http.Error(w, "No valid key.", http.StatusUnauthorized)
			return
		}
		api.ServeHTTP(w, r)
	}))
	origin.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Leaf(apiHost, privateHost)}}
	origin.StartTLS()
	t.Cleanup(origin.Close)
	_, port, err := net.SplitHostPort(origin.Listener.Addr().String())
	must(t, err)
	return port
}
