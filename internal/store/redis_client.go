package store

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/postern-proxy/postern/internal/ownclient"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

// patience bounds an operation, with its wait for a connection.
const patience = 2 * time.Second

// The client's log is one for the process, and would write to standard error for each failed dial.
var silenceClient = sync.OnceFunc(logging.Disable)

var errNoPassword = errors.New("no password")

// OpenRedis contacts nothing. It calls secret for each new connection, so the password can rotate.
func OpenRedis(settings rules.Store, secret func(context.Context, rules.Secret) (string, error)) (*Redis, error) {
	silenceClient()
	given, err := redis.ParseURL(settings.Redis)
	if err != nil || strings.Contains(settings.Redis, "?") { // err may quote the password
		return nil, errors.New("store.redis: expected redis://HOST:PORT or rediss://HOST:PORT, with at most a user, a password and a /DATABASE number")
	}
	if given.TLSConfig != nil {
		if given.TLSConfig.RootCAs, err = ownclient.Roots(settings.CAFile); err != nil {
			return nil, fmt.Errorf("store.ca_file: %w", err)
		}
	} else if settings.CAFile != "" {
		return nil, errors.New("store.ca_file has no effect without TLS: write rediss:// in store.redis")
	}
	login := func(ctx context.Context) (user, password string, err error) {
		if settings.Password == (rules.Secret{}) {
			return given.Username, given.Password, nil
		}
		if password, err = secret(ctx, settings.Password); err != nil {
			return "", "", errNoPassword
		}
		return given.Username, password, nil
	}
	return &Redis{redis.NewClient(&redis.Options{
		Addr: given.Addr, DB: given.DB, TLSConfig: given.TLSConfig, CredentialsProviderContext: login,
		// A write whose answer was lost may have happened, so nothing is sent twice.
		MaxRetries: -1, DialerRetries: 1,
		DialTimeout: patience, ReadTimeout: patience, ContextTimeoutEnabled: true,
		// A server cannot send the client to an address other than the one that is reserved from sandboxes.
		Protocol: 2, MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
		DisableIdentity: true,
	})}, nil
}

// Address is the server's host and port.
func (r *Redis) Address() string { return r.client.Options().Addr }

// Close ends the connections.
func (r *Redis) Close() { _ = r.client.Close() }

// causes are by the first word of an error from Redis. The rest of it can quote a key or a value.
var causes = map[string]string{
	"READONLY":  "redis is a replica: name the primary",
	"MAYEVICT":  "redis may evict keys: set its maxmemory-policy to noeviction",
	"NOAUTH":    "redis needs a password",
	"Protocol":  "redis needs a password, or a higher proto-max-bulk-len", // it reads no long command before a login
	"WRONGPASS": "redis refused the user or the password",
	"NOPERM":    "redis denies its user a command, key or channel",
	"OOM":       "redis is out of memory",
	"LOADING":   "redis is loading its data",
	"MISCONF":   "redis cannot save, and so takes no writes",
}

func explain(err error) error {
	cause := "redis cannot be reached"
	if answer, ok := errors.AsType[redis.Error](err); ok {
		word, _, _ := strings.Cut(strings.TrimPrefix(answer.Error(), "ERR "), " ")
		if word == "SHELFFULL" {
			return ErrFull
		}
		if cause = causes[word]; cause == "" {
			cause = "redis refused a command: it must be one server, not a cluster, and allow scripts and INFO"
		}
	} else if errors.Is(err, errNoPassword) {
		cause = "the password of redis cannot be read"
	} else if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		cause = "the certificate of redis is not trusted"
	} else if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		cause = "redis did not answer in time"
	}
	return &refusal.Error{Code: refusal.StoreUnavailable, What: "this call needs Postern's store, which is unavailable", Cause: cause}
}
