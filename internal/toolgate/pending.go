package toolgate

import (
	"strings"
	"time"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/store"
)

// A response passes, in either direction, only if the gate saw its request.
// Each entry is a request's method, a space and any tool's name, under the digest of its id.
var (
	// askedSpace holds the server's requests that reached a client.
	askedSpace = &store.Space{Name: "asked.v1", PerOwner: 1024, Evicts: true, Fragile: true}
	// awaitedSpace holds the client's requests whose answer may come on a resumed stream.
	awaitedSpace = &store.Space{Name: "awaited.v1", PerOwner: 4096, Evicts: true}
)

// pendingLife leaves a person the time to fill in a server's form.
const pendingLife = time.Hour

func (x *exchange) idOf(m *mcp.Message) string { return x.digest(string(mcp.Append(nil, m.ID))) }

func (x *exchange) expect(space *store.Space, request *mcp.Message, tool string) error {
	return x.store.Put(x.r.Context(), x.shelf(space), store.Entries{x.idOf(request): []byte(request.Method + " " + tool)}, pendingLife)
}

// passResponse sends a client's response, once, to the server that asked for it.
func (x *exchange) passResponse() error {
	if err := checkInput(x.route.MCP(), x.message.Result); err != nil {
		return err
	}
	ctx, shelf, id := x.r.Context(), x.shelf(askedSpace), x.idOf(x.message)
	entry, err := x.store.Get(ctx, shelf, id)
	asked := entry != nil
	if asked {
		asked, err = x.store.Swap(ctx, shelf, id, entry, nil, 0)
	}
	if err != nil {
		return err
	}
	if !asked {
		return errNotAllowed("this response answers no request that the server has open", "")
	}
	return x.notify(x.link.post(x.message, nil, x.route.Limits()))
}

// screenLateAnswer filters a response on a GET as it would have been on its own POST.
func (x *exchange) screenLateAnswer(m *mcp.Message) (*mcp.Message, error) {
	entry, err := x.store.Get(x.r.Context(), x.shelf(awaitedSpace), x.idOf(m))
	if entry == nil {
		return nil, err
	}
	method, name, _ := strings.Cut(string(entry), " ")
	if tool := x.catalogue.Tool(name); tool != nil && int64(len(m.Append(nil))) > tool.Limits.Response {
		err = errResponseTooLarge(tool.Limits.Response)
	} else {
		err = x.filterResult(method, m.Result)
	}
	if err != nil {
		return x.refusalOf(m.ID, method, refusalIn(err), refusal.Received), nil
	}
	return m, nil
}
