package mitm_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"

	"github.com/postern-proxy/postern/certs"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/mitm"
	"github.com/postern-proxy/postern/rules"
)

// greeter answers every call itself. Package proxy has the handler that forwards them.
type greeter struct{}

func (greeter) ServeCall(w http.ResponseWriter, _ *http.Request, from *rules.Arrival) {
	fmt.Fprint(w, "inside the tunnel to ", from.Connect)
}

func (greeter) Refuse(w http.ResponseWriter, _ *rules.Arrival, err error) {
	http.Error(w, err.Error(), http.StatusBadRequest)
}

func (greeter) Admit(*rules.Arrival) error             { return nil }
func (greeter) Dropped(*rules.Arrival, *refusal.Error) {}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func Example() {
	dir := must(os.MkdirTemp("", "ca"))
	defer os.RemoveAll(dir)
	ca := must(certs.Open(certs.Options{Dir: dir}))
	defer ca.Close()

	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	server := mitm.NewServer(greeter{}, ca)
	go func() { _ = server.ServeProxy(listener) }()
	defer func() { _ = server.Shutdown(context.Background()) }()

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca.RootPEM())
	client := http.Client{Transport: &http.Transport{
		Proxy:           http.ProxyURL(&url.URL{Host: listener.Addr().String()}),
		TLSClientConfig: &tls.Config{RootCAs: roots},
	}}
	answer := must(client.Get("https://api.example.com/"))
	defer answer.Body.Close()
	fmt.Println(string(must(io.ReadAll(answer.Body))))
	// Output: inside the tunnel to api.example.com:443
}
