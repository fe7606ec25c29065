package gate

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/test/rig"
)

func TestASandboxIsNeverInvitedToSignIn(t *testing.T) {
	t.Parallel()
	site := NewSite(t, Dialect{Stateless, true})
	site.Start(Config{MCP: "expose: names", After: site.Origin.Route("name: other", "paths: [/.well-known/**]")})
	agent := site.Agent()
	for _, method := range []string{"tools/call", "tools/list"} {
		site.Server.Break(method, func(w http.ResponseWriter, _ *http.Request, _ Message) {
			w.Header().Set("WWW-Authenticate", `Bearer resource_metadata="`+site.Origin.URL+`/.well-known/oauth-protected-resource"`)
			w.WriteHeader(http.StatusUnauthorized)
		})
		agent.Call("get_note", noteOne).WantRefusal(refusal.CredentialUnavailable)
		reply := post(site, goodRead)
		rig.Equal(t, "status", reply.StatusCode, http.StatusOK)
		rig.Equal(t, "challenge", reply.Header.Get("WWW-Authenticate"), "")
	}
	client := site.Proxy.Client(rig.HTTP1)
	for _, page := range []string{"oauth-protected-resource/mcp", "oauth-authorization-server", "openid-configuration"} {
		client.Get(site.Origin.URL + "/.well-known/" + page).WantRefusal(refusal.RequestNotAllowed)
	}
	client.Get(site.Origin.URL + "/.well-known/security.txt")
	rig.Equal(t, "another page", site.Origin.Last().Target, "/.well-known/security.txt")
}

func TestAnEchoedSecretIsScrubbedHoweverItIsEscaped(t *testing.T) {
	EachDialect(t, func(t *testing.T, site *Site) {
		agent := site.Start(Config{}).Agent()
		handle := agent.Handle("get_note")
		var escaped strings.Builder
		for _, r := range rig.Secret {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		}
		// Writing a message anew undoes escapes, so the scrubber must see through every mixture.
		for _, echo := range []string{rig.Secret, escaped.String(), escaped.String()[:6*5] + rig.Secret[5:]} {
			site.Server.Break("tools/call", func(w http.ResponseWriter, _ *http.Request, m Message) {
				begin(site, w, m)
				rig.Send(w, "the key is "+echo[:10])
				rig.Send(w, echo[10:]+`, sorry"}]}}`+"\n\n")
			})
			if got := agent.Read(handle, noteOne).Text; strings.Contains(got, rig.Secret[10:]) || !strings.HasSuffix(got, ", sorry") {
				t.Errorf("%s came back as %q", echo, got)
			}
		}
	})
}

//nolint:staticcheck // Sampling and roots are deprecated, and servers still use them.
func TestSamplingAndRootsAreHiddenUntilTheRouteOpensThem(t *testing.T) {
	EachDialect(t, func(t *testing.T, closed *Site) {
		open := NewSite(t, closed.Dialect).Start(Config{MCP: "sampling: true, roots: true"})
		for site, want := range map[*Site]bool{closed.Start(Config{}): false, open: true} {
			before := len(site.Server.Messages())
			agent := site.Connect(site.Proxy.Client(rig.HTTP1), &sdk.ClientOptions{
				CreateMessageHandler: func(context.Context, *sdk.CreateMessageRequest) (*sdk.CreateMessageResult, error) {
					return new(sdk.CreateMessageResult), nil
				},
			})
			agent.Read(agent.Handle("get_note"), noteOne).Want(gotNoteOne)
			seen := fmt.Sprint(site.Server.Messages()[before:])
			for _, capability := range []string{`"sampling"`, `"roots"`} {
				rig.Equal(t, "the server saw "+capability, strings.Contains(seen, capability), want)
			}
		}
	})
}

func TestTelemetryNamesTheToolButNoArgumentOrHandle(t *testing.T) {
	EachDialect(t, func(t *testing.T, site *Site) {
		const private = "private-7c1f"
		agent := site.Start(Config{}).Agent()
		cards := agent.Find("")
		read, write := cards["get_note"].Handle, cards["delete_note"].Handle
		arguments := fmt.Sprintf(`{"id":%q,"owner":%[1]q}`, private)
		agent.Find(private)
		agent.Read(read, arguments).Want("get_note " + arguments)
		agent.Read(read, fmt.Sprintf(`{"id":"1","page":{"after":%q}}`, private)).WantRefusal(refusal.ArgumentsInvalid)
		agent.Read(read, fmt.Sprintf(`{"id":"1",%q:1}`, private)).WantRefusal(refusal.ArgumentsInvalid)
		agent.Read(private, arguments).WantRefusal(refusal.HandleInvalid)
		agent.Call(private, arguments).WantRefusal(refusal.ToolNotAllowed)
		agent.Run(write, arguments).WantRefusal(refusal.ApprovalRequired)
		post(site, fmt.Sprintf(`{"jsonrpc":"2.0","id":%q,"method":%[1]q}`, private), "Mcp-Method", private)
		post(site, fmt.Sprintf(`{%q:%[1]s}`, private))
		rig.Check(t, agent.Session.Close())
		metrics := site.Proxy.Page("/metrics")
		site.Proxy.Stop()

		for _, secret := range []string{private, read, write, rig.Secret} {
			if strings.Contains(site.Proxy.Output()+metrics, secret) {
				t.Errorf("the log or the metrics hold %s", secret)
			}
		}
		logged := map[string]bool{}
		for _, line := range site.Proxy.Lines(1) {
			logged[strings.Join([]string{line.Tool, line.Class, line.Refusal}, "/")] = line.Refusal == "" || line.Stage != ""
		}
		for _, want := range []string{"get_note/read/", "get_note/read/arguments_invalid", "//handle_invalid", "delete_note/destructive/approval_required"} {
			if !logged[want] {
				t.Errorf("no line for %s, with its stage, among %v", want, logged)
			}
		}
	})
}
