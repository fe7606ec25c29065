package vaultcreds

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/postern-proxy/postern/rules"
)

// ACL is a Vault policy: the one capability that Postern needs on each path.
type ACL map[string]string

func (a ACL) String() string {
	var hcl strings.Builder
	for _, path := range slices.Sorted(maps.Keys(a)) {
		fmt.Fprintf(&hcl, "path %q {\n  capabilities = [%q]\n}\n", path, a[path])
	}
	return hcl.String()
}

// LeastPrivilege returns the Vault policy that a config needs. It asks Vault
// what engine each path is in. For the paths where it cannot, which it also
// returns, the policy covers every kind of engine.
func (r *Reader) LeastPrivilege(ctx context.Context, policy *rules.Policy) (acl ACL, guessed []string) {
	acl = ACL{"auth/token/lookup-self": "read", "auth/token/renew-self": "update", "auth/token/revoke-self": "update"}
	if mount := policy.Settings().CA.VaultMount; mount != "" {
		acl[string(mount)+"/root/sign-intermediate"] = "update"
	}
	var paths []string
	for _, own := range policy.Settings().OwnSecrets() {
		paths = append(paths, own.Vault.Path)
	}
	for _, route := range policy.Routes() {
		for _, credential := range route.Credentials() {
			for _, workspace := range policy.WorkspacesOn(route) {
				// "+" is Vault's wildcard for one segment.
				paths = append(paths, strings.ReplaceAll(credential.In(workspace).Vault.Path, rules.WorkspacePlaceholder, "+"))
			}
		}
	}
	slices.Sort(paths)
	for _, path := range slices.Compact(paths) {
		if path != "" && !r.grant(ctx, acl, path) {
			guessed = append(guessed, path)
		}
	}
	return acl, guessed
}

// grant adds what reading a path needs, and reports whether Vault said what that is.
func (r *Reader) grant(ctx context.Context, acl ACL, path string) (known bool) {
	ctx, cancel := context.WithTimeout(ctx, vaultTimeout)
	defer cancel()
	var mount mountInfo
	known = r.Request(ctx, http.MethodGet, mountOf(path), nil, &mount) == nil && mount.Type != ""
	if !known {
		first, _, _ := strings.Cut(path, "/")
		mount.Path = first + "/"
	}
	if mount.versioned() || !known {
		data, _ := dataPath(path, mount.Path)
		acl[data] = "read"
	}
	if !mount.versioned() {
		acl[path] = "read"
	}
	if !mount.isKV() && mount.engine() != "identity" {
		acl["sys/leases/revoke/"+path+"/*"] = "update"
	}
	return known
}
