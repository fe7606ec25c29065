package proxy_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"

	"github.com/postern-proxy/postern/proxy"
	"github.com/postern-proxy/postern/resolver"
	"github.com/postern-proxy/postern/rules"
	"github.com/postern-proxy/postern/vaultcreds"
)

func Example() {
	policy, err := rules.Parse([]byte(`
upstream: {hosts: {api.example.com: 127.0.0.1}}
routes: [{host: api.example.com, methods: [GET]}]
`), ".")
	if err != nil {
		panic(err)
	}
	pool, err := resolver.NewPool(resolver.Options{Upstream: policy.Settings().Upstream})
	if err != nil {
		panic(err)
	}
	defer pool.Close()
	credentials, err := vaultcreds.New(vaultcreds.Options{})
	if err != nil {
		panic(err)
	}
	defer credentials.Close()

	calls := proxy.New(proxy.Options{Policy: policy, Pool: pool, Credentials: credentials, Observe: func(r *proxy.Record) {
		fmt.Println(r.Method, r.Target, r.Status, r.Refusal)
	}})

	// A mitm.Server makes this call for each request that it reads.
	from := &rules.Arrival{Source: netip.MustParseAddr("127.0.0.1")}
	calls.ServeCall(httptest.NewRecorder(), httptest.NewRequest(http.MethodDelete, "https://api.example.com/v1/users/7", nil), from)
	// Output: DELETE api.example.com:443 403 request_not_allowed
}
