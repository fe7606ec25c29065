package control

import (
	"context"
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/postern-proxy/postern/internal/fleet"
	"github.com/postern-proxy/postern/internal/signed"
	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/rules"
)

func TestAListLargerThanOneAnswerArrivesWhole(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	policy, err := rules.Parse([]byte("{routes: [], admin: {control_keys: [{file: key}]}}"), t.TempDir())
	check(err)
	shared := new(store.Memory)
	current := func() *rules.Policy { return policy }
	api := API{fleet.New(fleet.Options{Store: shared, Policy: current}), current, func(*telemetry.Record) {}}
	go api.Registry.Run(t.Context(), func() {})
	api.Registry.Settle(t.Context())
	server := httptest.NewServer(api.Signed(shared, signed.NewKeys(func(context.Context) ([]signed.Key, error) { return []signed.Key{"key"}, nil })))
	defer server.Close()
	client, err := Remote(server.URL, "", "key")
	check(err)

	const many = 150 // of 10 KiB each
	approvers := slices.Repeat([]string{strings.Repeat("x", 250)}, 40)
	for i := range many {
		_, err := client.Add(t.Context(), fleet.Request{Registration: rules.Registration{Name: fmt.Sprint("job", i), Approvers: approvers}, Proof: fleet.ByToken})
		check(err)
	}
	if all, err := client.List(t.Context()); len(all) != many || err != nil {
		t.Errorf("got %d sandboxes (error %v), want %d", len(all), err, many)
	}
}
