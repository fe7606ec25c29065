package certs_test

import (
	"context"
	"fmt"
	"os"

	"github.com/postern-proxy/postern/certs"
)

func Example() {
	dir, err := os.MkdirTemp("", "ca")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)

	ca, err := certs.Open(certs.Options{Dir: dir})
	if err != nil {
		panic(err)
	}
	defer ca.Close()

	cert, err := ca.Leaf(context.Background(), "api.example.com")
	if err != nil {
		panic(err)
	}
	fmt.Println(cert.Leaf.DNSNames)
	// Output: [api.example.com]
}
