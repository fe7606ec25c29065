package vaultcreds

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/vault/api"
)

// Operation is a kind of request to Vault. There are few, so it suits a metric's label.
type Operation string

const (
	opLogin  Operation = "login"
	opLookup Operation = "lookup"
	opRenew  Operation = "renew"
	opRead   Operation = "read"
	opMint   Operation = "mint" // a read from any engine but KV
	opRevoke Operation = "revoke"
	opOther  Operation = "other"
)

type request struct {
	op           Operation
	method, path string
	body         map[string]any
	data         any // points to where the reply's data goes, or is nil
}

// reply is the envelope of Vault's answer.
type reply struct {
	LeaseID  string  `json:"lease_id"`
	LeaseTTL seconds `json:"lease_duration"`
	Auth     authReply
	missing  bool // a read's 404, which is no error because its data can say why
}

type authReply struct {
	Token     string  `json:"client_token"`
	TTL       seconds `json:"lease_duration"`
	Renewable bool
}

func (a authReply) term(from time.Time) term { return term{a.TTL.duration(), a.Renewable, from} }

type seconds int64

func (s seconds) duration() time.Duration { return time.Duration(min(max(s, 0), 1<<32)) * time.Second }

// denial is a 403, which Vault gives both to a dead token and to a path outside the policy.
type denial struct {
	error
	invalidToken bool // only newer versions say so
}

// send makes one request. An error is a refusal, or a denial that holds one.
func (v *vault) send(ctx context.Context, token string, r request) (answer reply, err error) {
	if v.observe != nil {
		defer func(start time.Time) { v.observe(r.op, time.Since(start), err != nil) }(time.Now())
	}
	client := v.client
	if r.op == opMint {
		client = v.onceClient
	}
	req := client.NewRequest(r.method, "/v1/"+r.path)
	req.ClientToken = token
	if r.body != nil && req.SetJSONBody(r.body) != nil {
		return reply{}, unavailable("", "the request to vault cannot be encoded")
	}
	resp, err := client.RawRequestWithContext(ctx, req) //nolint:staticcheck // the only call with a token per request
	if resp == nil {
		return reply{}, transportRefusal(err)
	}
	defer resp.Body.Close()
	answer.missing = resp.StatusCode == http.StatusNotFound && (r.op == opRead || r.op == opMint)
	if resp.StatusCode == http.StatusNoContent {
		return answer, nil
	}
	if resp.StatusCode != http.StatusOK && !answer.missing {
		return reply{}, statusRefusal(r.op, resp.StatusCode, err)
	}
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return reply{}, transportRefusal(err)
	}
	if json.Unmarshal(body, &struct {
		*reply
		Data any
	}{&answer, r.data}) != nil {
		return answer, unavailable(keyAddress, "vault's answer is not the expected json")
	}
	return answer, nil
}

func vaultTooSlow() error { return unavailable(keyAddress, "vault did not answer in time") }

// transportRefusal, like statusRefusal, keeps none of err's text, which can quote the path and the reply.
func transportRefusal(err error) error {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return unavailable(keyCAFile, "vault's certificate is not trusted")
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return unavailable(keyPath, "vault's answer is too large")
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return vaultTooSlow()
	}
	return unavailable(keyAddress, "vault is unreachable")
}

func statusRefusal(op Operation, status int, err error) error {
	var reasons []string
	if answer, ok := errors.AsType[*api.ResponseError](err); ok {
		reasons = answer.Errors
	}
	switch {
	case slices.Contains(reasons, "Vault is sealed"):
		return unavailable("", "vault is sealed")
	case op == opLogin && status/100 == 4 && status != http.StatusTooManyRequests:
		return unavailable(keyAuth, "vault refused the login: check the mount, the role and the files")
	case status == http.StatusForbidden:
		return &denial{
			unavailable(keyAuth, "vault denied the request: the token is invalid, its policy lacks the path, or nothing is mounted there"),
			strings.Contains(strings.Join(reasons, " "), "invalid token"),
		}
	case status == http.StatusTooManyRequests:
		return unavailable("", "vault is limiting the rate of reads")
	case status/100 == 3:
		return unavailable(keyAddress, "vault answered with a redirect, which is not followed")
	case status/100 == 5:
		return unavailable("", "vault failed or is not ready")
	default:
		return unavailable(keyAddress, "vault rejected the request")
	}
}
