package main

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/resolver"
	"github.com/postern-proxy/postern/rules"
)

type explanation struct {
	Allowed bool `json:"allowed"`

	Code   refusal.Code `json:"code,omitempty"`
	Reason string       `json:"reason,omitempty"`
	Key    string       `json:"config_key,omitempty"`

	Sandbox    string `json:"sandbox,omitempty"`
	Route      string `json:"route,omitempty"`
	Line       int    `json:"line,omitempty"`
	Tunnel     bool   `json:"tunnel,omitempty"`
	Credential string `json:"credential,omitempty"`
	Limits     string `json:"limits,omitempty"`
}

func (e explanation) String() string {
	if !e.Allowed {
		text := fmt.Sprintf("refused: %s: %s\n", e.Code, e.Reason)
		if e.Key != "" {
			text += "  config key: " + e.Key + "\n"
		}
		return text
	}
	text := fmt.Sprintf("allowed by route %q (line %d), for sandbox %q\n", e.Route, e.Line, e.Sandbox)
	if e.Tunnel {
		text += "  tunnel: the bytes pass unread, whatever the method and path\n"
	}
	if e.Credential != "" {
		text += "  credential: " + e.Credential + "\n"
	}
	return text + "  limits: " + e.Limits + "\n"
}

func explainCommand(load func() (*rules.Policy, error)) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain METHOD URL",
		Short: "Say which rule decides a call",
		Long: `Say which rule decides a call, offline. Exits with 0 if the call is allowed and
with 1 if it is refused. A name's addresses are checked when a real call is made.`,
		Example: `  postern explain POST https://api.example.com/v1/items
  postern explain WEBSOCKET wss://api.example.com/live --sandbox ci`,
		Args: cobra.ExactArgs(2),
	}
	sandbox := cmd.Flags().String("sandbox", "", "ask as the sandbox with this `NAME` or source address (default the first one)")
	show := jsonFlag[explanation](cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		method, url := strings.ToUpper(args[0]), args[1]
		if !strings.Contains(url, "://") {
			return usageError{fmt.Errorf("%q is not a full URL, such as https://api.example.com/v1", url)}
		}
		if rest, ok := strings.CutPrefix(url, "ws"); ok {
			method, url = "WEBSOCKET", "http"+rest
		}
		policy, err := load()
		if err != nil {
			return err
		}
		caller, err := callerFor(policy, *sandbox)
		var grant *rules.Grant
		if err == nil {
			grant, err = policy.DecideURLAs(caller, method, url)
		}
		if err == nil {
			err = resolver.CheckLiteral(grant)
		}
		if refused, ok := errors.AsType[*rules.Refusal](err); ok {
			_ = show(explanation{Code: refused.Code, Reason: refused.What, Key: refused.Key})
			return exitStatus(1)
		} else if err != nil {
			return usageError{err}
		}
		return show(explainGrant(caller, grant))
	}
	return cmd
}

func callerFor(policy *rules.Policy, sandbox string) (rules.Caller, error) {
	if source, err := netip.ParseAddr(sandbox); err == nil {
		return policy.Identify(source)
	}
	return policy.CallerNamed(sandbox)
}

func explainGrant(caller rules.Caller, grant *rules.Grant) explanation {
	e := explanation{
		Allowed: true, Sandbox: caller.Name(), Route: grant.Route().Name(), Line: grant.Route().Line(),
		Tunnel: grant.Route().IsTunnel(), Limits: grant.Limits().String(),
	}
	if credential := grant.Credential(); credential != nil {
		e.Credential = credential.Header + ", from " + credential.Source()
	}
	return e
}
