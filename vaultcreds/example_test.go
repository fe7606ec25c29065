package vaultcreds_test

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"os"

	"github.com/postern-proxy/postern/rules"
	"github.com/postern-proxy/postern/vaultcreds"
)

func Example() {
	policy, err := rules.Parse([]byte("routes: [{host: api.example.com, credential: {file: example-key}}]"), "testdata")
	if err != nil {
		panic(err)
	}
	reader, err := vaultcreds.New(vaultcreds.Options{Vault: policy.Settings().Vault, UseVault: policy.UsesVault()})
	if err != nil {
		panic(err)
	}
	defer reader.Close()

	grant, err := policy.DecideURL(netip.MustParseAddr("127.0.0.1"), "GET", "https://api.example.com/")
	if err != nil {
		panic(err)
	}
	defer grant.End()
	credential, err := reader.Read(context.Background(), grant)
	if err != nil {
		panic(err)
	}
	defer credential.Drop()

	header := http.Header{}
	credential.Attach(header)
	echo := fmt.Appendf(nil, "you sent %s\n", header.Get("Authorization"))
	if err := credential.Scrub(os.Stdout, vaultcreds.Bytes).Finish(echo); err != nil {
		panic(err)
	}
	// Output: you sent Bearer **************
}
