package stdio

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"sync"
	"time"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/service"
	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/rules"
)

const (
	maxCalls = 64
	// readAhead lets the end of the input be seen while a message holds up the rest.
	readAhead = 8
	// drainWait is how long calls may go on after the client's input, or the server, has ended.
	drainWait = 3 * time.Second
)

var (
	errBusy  = &refusal.Error{Code: refusal.RateLimited, What: fmt.Sprintf("%d calls are already in progress", maxCalls), Cause: "too many calls"}
	errInUse = &refusal.Error{Code: refusal.RequestMalformed, What: "a call with this id is still in progress", Cause: "id in use"}
	// errCanceled ends a call whose client wants no answer.
	errCanceled = errors.New("the client canceled the call")
)

// A client is the MCP client at the other end of standard input and output.
type client struct {
	server    *Server
	caller    rules.Caller
	catalogue *tools.Catalogue
	lineLimit int64
	working   sync.WaitGroup
	// listening ends as soon as the input does: nothing else would end a stream.
	listening context.Context
	listen    sync.Once

	writing sync.Mutex
	output  io.Writer

	mu      sync.Mutex
	calls   map[any]context.CancelCauseFunc
	version string // what initialize settled
}

// An inputLine is a whole line, or the two ends of one that was too long.
type inputLine struct {
	text []byte
	tail []byte
}

// Serve answers a client's lines until they end or ctx does. It is an error if the server ends first.
func (s *Server) Serve(ctx context.Context, input io.Reader, output io.Writer) error {
	c, err := s.newClient(output)
	if err != nil {
		return err
	}
	calls, cut := context.WithCancel(ctx)
	defer cut()
	listening, hangUp := context.WithCancel(calls)
	defer hangUp()
	c.listening = listening
	defer context.AfterFunc(s.gone, hangUp)()
	context.AfterFunc(listening, func() { time.AfterFunc(drainWait, cut) })

	lines, done := make(chan inputLine, readAhead), make(chan struct{})
	go func() {
		defer hangUp()
		c.read(calls, input, lines)
	}()
	go func() {
		defer close(done)
		c.dispatch(calls, lines)
		c.working.Wait()
	}()
	select {
	case <-done:
	case <-calls.Done():
		select {
		case <-done:
		case <-time.After(stopWait): // the client has stopped reading
		}
	}
	return s.fault()
}

func (s *Server) newClient(output io.Writer) (*client, error) {
	c := &client{server: s, output: output, lineLimit: largest(s.route).Request, calls: map[any]context.CancelCauseFunc{}}
	lock, err := tools.ReadLock(s.policy.LockFile())
	if err = cmp.Or(err, service.CheckSeals(s.policy)); err != nil {
		return nil, err
	}
	if c.catalogue, err = lock.Catalogue(s.route); err != nil {
		return nil, err
	}
	c.caller, err = s.policy.Identify(netip.Addr{})
	return c, err
}

// fault says why the server is of no more use, if it is not.
func (s *Server) fault() error {
	cause := context.Cause(s.gone)
	if !errors.Is(cause, errEnded) {
		return cause
	}
	s.stop()
	return cmp.Or(s.failure, fmt.Errorf("the server %q ended with status %d", s.route.Name(), s.status))
}

func (c *client) read(ctx context.Context, input io.Reader, lines chan<- inputLine) {
	defer close(lines)
	for r := bufio.NewReaderSize(input, readSize); ; {
		var line inputLine
		var err error
		if line.text, err = readLine(r, c.lineLimit); errors.Is(err, errLineTooLong) {
			line.tail, err = skipLine(r, line.text, c.lineLimit+maxOverrun)
		}
		if err != nil {
			return
		}
		select {
		case lines <- line:
		case <-ctx.Done():
			return
		}
	}
}

func (c *client) dispatch(ctx context.Context, lines <-chan inputLine) {
	for {
		select {
		case line, more := <-lines:
			if !more {
				return
			}
			c.handle(ctx, line)
		case <-c.server.gone.Done():
			if len(lines) == 0 { // those that wait still get their error
				return
			}
		}
	}
}

// handle runs calls side by side. Any other message is finished before the next one starts.
func (c *client) handle(ctx context.Context, line inputLine) {
	if line.tail != nil {
		c.refuse(salvageID(line), errRequestTooLarge)
		return
	}
	m, err := mcp.ParseClient(line.text)
	switch {
	case err != nil:
		c.refuse(salvageID(line), &refusal.Error{Code: refusal.RequestMalformed, What: err.Error(), Cause: "not a valid MCP message"})
	case m.Method == cancellation:
		c.cancel(scalar(m.Params["requestId"])) // the origin tells the server, if the call got that far
	case m.IsRequest() && m.Method != initialize:
		c.begin(ctx, m, line.text)
	default:
		c.exchange(ctx, m, line.text)
		if m.Method == "notifications/initialized" {
			c.listen.Do(func() { c.working.Go(func() { c.exchange(c.listening, nil, nil) }) })
		}
	}
}

func (c *client) begin(ctx context.Context, m *mcp.Message, text []byte) {
	if m.Method == subscribe {
		ctx = c.listening
	}
	ctx, cancel := context.WithCancelCause(ctx)
	if refused := c.admit(m.ID, cancel); refused != nil {
		cancel(nil)
		c.refuse(m.ID, refused)
		return
	}
	c.working.Go(func() {
		defer cancel(nil)
		c.exchange(ctx, m, text)
	})
}

func (c *client) admit(id any, cancel context.CancelCauseFunc) *refusal.Error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.calls[id] != nil:
		return errInUse
	case len(c.calls) >= maxCalls:
		return errBusy
	}
	c.calls[id] = cancel
	return nil
}

func (c *client) cancel(id any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cancel := c.calls[id]; cancel != nil {
		cancel(errCanceled)
	}
}

// answer ends a call. Its id and its place are free by the time the client reads that.
func (c *client) answer(ctx context.Context, request, answer *mcp.Message) {
	c.writing.Lock() // first, so that a client which does not read cannot pile up answers
	defer c.writing.Unlock()
	c.mu.Lock()
	if request.Method != initialize {
		delete(c.calls, request.ID)
	} else if version := answer.Result.Text("protocolVersion"); version != "" {
		c.version = version
	}
	c.mu.Unlock()
	if answer.ID = request.ID; !errors.Is(context.Cause(ctx), errCanceled) {
		_, _ = c.output.Write(append(answer.Append(nil), '\n')) // a client that has gone also closes the input
	}
}

func (c *client) write(m *mcp.Message) {
	c.writing.Lock()
	defer c.writing.Unlock()
	_, _ = c.output.Write(append(m.Append(nil), '\n'))
}
