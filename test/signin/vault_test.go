package signin

import (
	"fmt"
	"net/url"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

type object = map[string]any

// provider is Vault's OIDC provider, with one client for a site.
type provider struct {
	*testenv.Vault
	site *site
	// settings are those of the admin key.
	settings string
}

func startProvider(s *site, clientType string) *provider {
	vault := testenv.StartVault(s.t)
	vault.Write("sys/auth/userpass", object{"type": "userpass"})
	vault.Write("identity/oidc/scope/email", object{"template": `{"email": {{identity.entity.metadata.email}}, "email_verified": true}`})
	vault.Write("identity/oidc/provider/team", object{"allowed_client_ids": "*", "scopes_supported": "email"})
	vault.Write("identity/oidc/client/postern", object{"redirect_uris": s.url + "/signin/callback", "assignments": "allow_all", "client_type": clientType})
	client, err := vault.Client.Logical().Read("identity/oidc/client/postern")
	rig.Check(s.t, err)
	settings := fmt.Sprintf("issuer: %q, client_id: %q", vault.Address+"/v1/identity/oidc/provider/team", client.Data["client_id"])
	if secret, ok := client.Data["client_secret"].(string); ok {
		s.Write("client-secret", secret)
		settings += ", client_secret: {file: client-secret}"
	}
	return &provider{vault, s, "oidc: {" + settings + "}"}
}

// authorize does what Vault's own page does for a person who logs in there, and returns where it sends the browser.
func (p *provider) authorize(name string, request *url.URL) string {
	t := p.site.t
	p.Write("auth/userpass/users/"+name, object{"password": "password"})
	login, err := p.Client.Logical().Write("auth/userpass/login/"+name, object{"password": "password"})
	rig.Check(t, err)
	p.Write("identity/entity/id/"+login.Auth.EntityID, object{"metadata": object{"email": name + "@example.com"}})

	person, err := p.Client.Clone()
	rig.Check(t, err)
	person.SetToken(login.Auth.ClientToken)
	response, err := person.Logical().ReadRawWithData("identity/oidc/provider/team/authorize", request.Query())
	rig.Check(t, err)
	defer response.Body.Close()
	var granted struct{ Code, State string }
	rig.Check(t, response.DecodeJSON(&granted))
	return request.Query().Get("redirect_uri") + "?" + url.Values{"code": {granted.Code}, "state": {granted.State}}.Encode()
}
