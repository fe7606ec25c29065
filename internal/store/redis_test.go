package store_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/store"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/rules"
)

const patience = 30 * time.Second

var (
	sturdy  = store.Shelf{Space: strict}
	fragile = store.Shelf{Space: &store.Space{Name: "fragile.v1", PerOwner: 2, Fragile: true}}
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, done func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatal("gave up waiting")
		}
	}
}

func open(t *testing.T, url string) *store.Redis {
	t.Helper()
	s, err := store.OpenRedis(rules.Store{Redis: url}, nil)
	check(t, err)
	t.Cleanup(s.Close)
	return s
}

func list(t *testing.T, s store.Store, shelf store.Shelf) store.Entries {
	t.Helper()
	all, err := s.List(t.Context(), shelf)
	check(t, err)
	return all
}

func wantUnavailable(t *testing.T, s store.Store, cause string) {
	t.Helper()
	value, err := s.Get(t.Context(), sturdy, "x")
	if refused, ok := errors.AsType[*refusal.Error](err); !ok || value != nil || refused.Code != refusal.StoreUnavailable || !strings.Contains(refused.Cause, cause) {
		t.Fatalf("got %q, %#v, want a cause with %q", value, err, cause)
	}
}

func TestFragileEntriesVanishWheneverAWriteMayHaveBeenLost(t *testing.T) {
	for name, upset := range map[string]func(*testing.T, *testenv.Redis, store.Store){
		"restart": func(t *testing.T, server *testenv.Redis, s store.Store) {
			server.Save()
			server.Stop()
			wantUnavailable(t, s, "cannot be reached")
			server.Start()
		},
		"promotion": func(t *testing.T, server *testenv.Redis, s store.Store) {
			primary := testenv.StartRedis(t)
			primary.Freeze() // so that the replica keeps its stale data
			host, port, _ := net.SplitHostPort(primary.Address)
			server.Do("REPLICAOF", host, port)
			wantUnavailable(t, s, "is a replica")
			server.Do("REPLICAOF", "NO", "ONE")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testenv.StartRedis(t)
			s := open(t, server.URL)
			check(t, s.Put(t.Context(), sturdy, store.Entries{"x": one}, time.Hour))
			check(t, s.Put(t.Context(), fragile, store.Entries{"x": one}, time.Hour))
			if len(list(t, s, fragile)) != 1 {
				t.Fatal("a fragile entry must last while Redis does")
			}
			heard := watch(t, s, fragile)
			heard.want(t, "reset map[x:1]")
			before := time.Now()
			upset(t, server, s)
			heard.want(t, "lost", "reset map[]")
			if won, err := s.Swap(t.Context(), fragile, "x", one, nil, 0); won || err != nil || len(list(t, s, sturdy)) != 1 {
				t.Errorf("only the fragile entry must be gone: %v, %v", won, err)
			}
			if since, err := s.Since(t.Context()); err != nil || since.Before(before) {
				t.Errorf("Since is %v, %v", since, err)
			}
		})
	}
}

func TestAWatcherNoticesAFlushAndAFreeze(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	s := open(t, server.URL)
	check(t, s.Put(t.Context(), sturdy, store.Entries{"x": one}, time.Hour))
	heard := watch(t, s, sturdy)
	heard.want(t, "reset map[x:1]")
	server.Freeze()
	heard.want(t, "lost")
	wantUnavailable(t, s, "in time")
	server.Thaw()
	heard.want(t, "reset map[x:1]")
	server.Do("FLUSHALL")
	heard.want(t, "lost", "reset map[]")
}

func TestARedisThatMayEvictIsNotUsed(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	s := open(t, server.URL)
	server.Do("CONFIG", "SET", "maxmemory", "100mb")
	list(t, s, sturdy)
	server.Do("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
	wantUnavailable(t, s, "noeviction")
}

func TestRedisForgetsASandboxThatHasLeft(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	s := open(t, server.URL)
	check(t, s.Put(t.Context(), fragile, store.Entries{"x": one}, brief))
	_, err := s.Allow(t.Context(), store.Rate{Key: "k", Calls: 1, Period: brief})
	check(t, err)
	eventually(t, func() bool { keys, _ := server.Do("KEYS", "*").StringSlice(); return len(keys) == 1 }) // the epoch's
}

func TestThePasswordIsReadForEachConnection(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	server.Do("CONFIG", "SET", "requirepass", "right")
	wantUnavailable(t, open(t, server.URL), "needs a password")
	list(t, open(t, "redis://:right@"+server.Address+"/1"), sturdy)

	password, failure := "", errors.New("sealed")
	s, err := store.OpenRedis(rules.Store{Redis: server.URL, Password: rules.Secret{File: "f"}},
		func(context.Context, rules.Secret) (string, error) { return password, failure })
	check(t, err)
	defer s.Close()
	wantUnavailable(t, s, "cannot be read")
	password, failure = "wrong", nil
	wantUnavailable(t, s, "refused the user")
	password = "right"
	list(t, s, sturdy)
}

func TestBadSettingsAreRefusedWithoutShowingThePassword(t *testing.T) {
	for _, settings := range []rules.Store{
		{Redis: "redis://:hidden@127.0.0.1/first"},
		{Redis: "rediss://:hidden@127.0.0.1?skip_verify=true"},
		{Redis: "redis://:hidden@127.0.0.1", CAFile: "ca.pem"},
	} {
		if _, err := store.OpenRedis(settings, nil); err == nil || strings.Contains(err.Error(), "hidden") {
			t.Errorf("%s: %v", settings.Redis, err)
		}
	}
}
