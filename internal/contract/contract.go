// Package contract says what a config and its lock file let an agent do, and
// where that authority is broad. It reads no secret and opens no socket.
package contract

import (
	"slices"
	"strings"

	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/rules"
)

// Contract is every kind of call that a policy allows.
type Contract struct {
	Rows  []Row  `json:"rows"`
	Flags []Flag `json:"flags"`
	// Unpinned names the gated routes that have no tool to call.
	Unpinned []string `json:"unpinned,omitempty"`
}

// Effect is what a call may change: a tool's class, or one of the constants.
type Effect string

// The effects of calls that are not to a tool.
const (
	Read   Effect = Effect(rules.Read)
	Write  Effect = "write"
	Opaque Effect = "unknown"
)

// Row is one tool, or the methods that a route treats alike.
type Row struct {
	Route string `json:"route"`
	// Host is empty for a local server.
	Host string `json:"host,omitempty"`
	Tool string `json:"tool,omitempty"`
	// Methods are HTTP's, or MCP's where they hold a slash. With OtherMethods, so is any that the route's other rows leave out.
	Methods      []string `json:"methods,omitempty"`
	OtherMethods bool     `json:"other_methods,omitempty"`
	Tunnel       bool     `json:"tunnel,omitempty"`
	// Paths holds lists, and a call must match each.
	Paths      [][]string `json:"paths,omitempty"`
	RedirectTo []string   `json:"redirect_to,omitempty"`
	Addresses  []string   `json:"addresses,omitempty"`
	Sandboxes  []string   `json:"sandboxes"`
	// Identity says where the credential is kept. Variables names those that a local server is given.
	Identity    string   `json:"identity,omitempty"`
	Variables   []string `json:"variables,omitempty"`
	InputLimit  int64    `json:"input_limit"`
	OutputLimit int64    `json:"output_limit"`
	SideEffect  Effect   `json:"side_effect"`
	Approval    bool     `json:"approval"`
	// Approvers are those of all its sandboxes, and Owner is set if any leaves that to the user who runs Postern.
	Approvers []string `json:"approvers,omitempty"`
	Owner     bool     `json:"owner_approves,omitempty"`

	wildcard bool
}

// Of describes a policy, with the tools in its lock file.
func Of(policy *rules.Policy) (Contract, error) {
	lock := new(tools.Lock)
	if len(policy.Gated()) > 0 {
		var err error
		if lock, err = tools.ReadLock(policy.LockFile()); err != nil {
			return Contract{}, err
		}
	}
	c := Contract{Rows: []Row{}, Flags: []Flag{}}
	for _, r := range policy.AllRoutes() {
		described := route{r, policy.Describe(r)}
		if r.MCP() == nil {
			c.addHTTP(described)
		} else if err := c.addGated(described, lock); err != nil {
			return Contract{}, err
		}
	}
	c.flagRows()
	return c, nil
}

type route struct {
	*rules.Route
	rules.Description
}

func (c *Contract) addHTTP(r route) {
	if r.IsTunnel() {
		row := r.row(Opaque, false, r.Limits())
		row.Tunnel = true
		c.Rows = append(c.Rows, row)
	}
	for _, operation := range r.Operations {
		effect := Write
		if operation.Read {
			effect = Read
		}
		row := r.row(effect, operation.Confirmed, r.Limits())
		row.Methods, row.OtherMethods = operation.Methods, operation.Others
		c.Rows = append(c.Rows, row)
	}
}

func (c *Contract) addGated(r route, lock *tools.Lock) error {
	catalogue, err := lock.Catalogue(r.Route)
	if err != nil {
		return err
	}
	if len(catalogue.Tools()) == 0 {
		c.Unpinned = append(c.Unpinned, r.Name())
	}
	for _, tool := range catalogue.Tools() {
		row := r.row(Effect(tool.Class), tool.Class != rules.Read, tool.Limits)
		row.Tool = tool.Name
		c.Rows, c.Flags = append(c.Rows, row), append(c.Flags, toolFlags(r.Name(), tool)...)
	}
	row := r.row(Read, false, r.Limits())
	if r.MCP().Resources {
		row.Methods = append(row.Methods, "resources/*")
	}
	if r.MCP().Prompts {
		row.Methods = append(row.Methods, "prompts/*")
	}
	if row.Methods != nil {
		c.Rows = append(c.Rows, row)
	}
	return nil
}

func (r route) row(effect Effect, approval bool, limits rules.Limits) Row {
	row := Row{
		Route: r.Name(), Paths: r.Paths, RedirectTo: r.RedirectTo, Addresses: r.Addresses, Sandboxes: []string{}, wildcard: r.Wildcard,
		InputLimit: limits.Request, OutputLimit: limits.Response, SideEffect: effect, Approval: approval,
	}
	switch server := r.Server(); {
	case server != nil:
		for _, entry := range server.Env {
			name, _, _ := strings.Cut(entry, "=") // a value may be a secret
			row.Variables = append(row.Variables, name)
		}
	case r.Name() == rules.Observed && r.Line() == 0:
		row.Host = anyHost
	default:
		row.Host = r.Host()
	}
	credential := r.Write
	if effect == Read {
		credential = r.Read
	}
	if credential != nil {
		row.Identity = credential.Source()
	}
	for _, user := range r.Users {
		row.Sandboxes = append(row.Sandboxes, user.Name)
		if approval {
			row.Approvers, row.Owner = append(row.Approvers, user.Approvers...), row.Owner || len(user.Approvers) == 0
		}
	}
	slices.Sort(row.Approvers)
	row.Approvers = slices.Compact(row.Approvers)
	return row
}
