package resolver_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	"github.com/postern-proxy/postern/resolver"
	"github.com/postern-proxy/postern/rules"
)

// A route allows a name, and not whatever address the name has.
func ExamplePool_Connect() {
	policy, err := rules.Parse([]byte(`
upstream: {hosts: {api.example.com: 127.0.0.1}}
routes: [{host: api.example.com}]`), ".")
	if err != nil {
		log.Fatal(err)
	}
	grant, err := policy.DecideURL(netip.MustParseAddr("127.0.0.1"), "GET", "https://api.example.com/")
	if err != nil {
		log.Fatal(err)
	}
	pool, err := resolver.NewPool(resolver.Options{Upstream: policy.Settings().Upstream})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	defer grant.End()

	conn, err := pool.Connect(context.Background(), grant, resolver.Want{HTTP2: true})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer conn.Release()
	// Output: address_not_public: the host has an address that is not public
}

func ExampleClassify() {
	for _, addr := range []string{"10.0.0.1", "64:ff9b::169.254.169.254"} {
		class := resolver.Classify(netip.MustParseAddr(addr))
		fmt.Println(class, class.Openable())
	}
	// Output:
	// private true
	// cloud metadata false
}
