package rules

import (
	"net/http"
	"slices"
)

// Description is what a route permits, for a person to review.
type Description struct {
	// Paths holds the route's own list and its preset's. A call must match each; with none, any path does.
	Paths    [][]string
	Wildcard bool
	// Operations is empty for a tunnel and for a gated route.
	Operations []Operation
	// Read and Write are the credentials of each kind of call, or nil.
	Read, Write           *Credential
	RedirectTo, Addresses []string
	Users                 []User
}

// Operation is the methods that a route treats alike.
type Operation struct {
	Methods []string
	// Others is set if it also holds every method that no Operation names.
	Others          bool
	Read, Confirmed bool
}

// User is a sandbox, or a local server, that may use a route.
type User struct {
	Name string
	// Approvers is empty where the user who runs Postern approves.
	Approvers []string
}

// AllRoutes returns the routes, then the local servers, then the route of `observe: true` if that is on.
func (p *Policy) AllRoutes() []*Route {
	all := slices.Concat(p.routes, p.servers)
	if p.observed != nil {
		all = append(all, p.observed)
	}
	return all
}

// Describe says what one of AllRoutes permits.
func (p *Policy) Describe(r *Route) Description {
	d := Description{
		Wildcard: r.host.wildcard, Read: r.credential, Write: r.credential,
		RedirectTo: texts(r.redirectTo), Addresses: texts(r.addresses), Users: p.users(r),
	}
	if r.writeCredential != nil {
		d.Write = r.writeCredential
	}
	for _, f := range r.filters {
		if f.paths != nil {
			d.Paths = append(d.Paths, texts(f.paths))
		}
	}
	if !r.tunnel && r.mcp == nil {
		d.Operations = r.operations()
	}
	return d
}

func (p *Policy) users(r *Route) []User {
	if r.server != nil { // its client is whoever launches `postern stdio`
		return []User{{Name: "local"}}
	}
	var users []User
	for _, s := range p.sandboxes.listed {
		if r == p.observed || (Caller{sandbox: s}).mayUse(r) {
			users = append(users, User{string(s.name), slices.Clone(s.approvers)})
		}
	}
	for _, s := range p.servers {
		if (Caller{sandbox: s.server.sandbox}).mayUse(r) {
			users = append(users, User{Name: s.Name()})
		}
	}
	return users
}

// operations sorts methods by the same tests that decide a call.
func (r *Route) operations() []Operation {
	const unnamed method = "" // stands for every method that the route does not name
	methods := slices.Concat([]method{http.MethodGet, http.MethodHead, http.MethodOptions}, r.confirm)
	for _, f := range r.filters {
		methods = append(methods, f.methods...)
	}
	var operations []Operation
	for _, m := range append(distinct(methods), unnamed) {
		if !r.allowsMethod(m) {
			continue
		}
		read, confirmed := r.isRead(m), r.confirms(m)
		i := slices.IndexFunc(operations, func(o Operation) bool { return o.Read == read && o.Confirmed == confirmed })
		if i < 0 {
			i, operations = len(operations), append(operations, Operation{Read: read, Confirmed: confirmed})
		}
		if m == unnamed {
			operations[i].Others = true
		} else {
			operations[i].Methods = append(operations[i].Methods, string(m))
		}
	}
	return operations
}
