package proxy

import (
	"context"
	"io"
	"net/http"
)

// pipe turns what a call writes to its client back into a response, whose body it is.
type pipe struct {
	*io.PipeReader
	writer *io.PipeWriter
	header http.Header
	cancel context.CancelFunc
	head   chan *http.Response
	done   chan struct{}
	err    error // set before done is closed
}

func newPipe(cancel context.CancelFunc) *pipe {
	p := &pipe{header: http.Header{}, cancel: cancel, head: make(chan *http.Response), done: make(chan struct{})}
	p.PipeReader, p.writer = io.Pipe()
	return p
}

func (p *pipe) Header() http.Header { return p.header }

func (p *pipe) WriteHeader(status int) {
	if status >= http.StatusOK {
		p.head <- &http.Response{StatusCode: status, Header: p.header.Clone(), Body: p, ContentLength: -1}
	}
}

func (p *pipe) Write(b []byte) (int, error) { return p.writer.Write(b) }

// Flush has nothing to do: a write returns once it has been read.
func (p *pipe) Flush() {}

// end is called once the call is over. An error cuts the body.
func (p *pipe) end(err error) {
	p.err = err
	close(p.done)
	p.writer.CloseWithError(err)
	p.cancel()
}

// response waits for the head, or for the call to fail without one.
func (p *pipe) response() (*http.Response, error) {
	select {
	case response := <-p.head:
		return response, nil
	case <-p.done:
		return nil, p.err
	}
}

// Close ends the call, and waits until it has let go of its connection and credential.
func (p *pipe) Close() error {
	p.cancel()
	err := p.PipeReader.Close()
	<-p.done
	return err
}
