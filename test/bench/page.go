//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
)

const (
	mebibyte = 1 << 20
	largeMiB = 4
)

var (
	smallPage = newPage("/v1/small.json", 1024)
	largePage = newPage("/v1/large.json", largeMiB*mebibyte)
)

// A page is a file of the origin's, with the request that fetches it.
type page struct {
	request *http.Request
	head    []byte // the request in HTTP/1.1
	body    []byte
}

func newPage(path string, size int) page { return pageOf(path, records(size)) }

func pageOf(path string, body []byte) page {
	request := &http.Request{
		Method: http.MethodGet,
		URL:    &url.URL{Scheme: "https", Host: originAuthority, Path: path},
		// Host makes seven.
		Header: http.Header{
			"Accept":          {"application/json"},
			"Accept-Encoding": {"gzip, deflate"},
			"Accept-Language": {"en-US,en;q=0.9"},
			"Authorization":   {"Bearer dummy"},
			"User-Agent":      {"postern-bench/1.0"},
			"X-Request-Id":    {"5f0c2a9e-7b41-4d63-9a58-c1e3f6b7d204"},
		},
	}
	return page{request: request, head: wire(request), body: body}
}

// posting returns the page as the answer to a POST.
func (p page) posting(contentType string, content []byte) page {
	p.request = p.request.Clone(context.Background())
	p.request.Method, p.request.ContentLength = http.MethodPost, int64(len(content))
	p.request.Header.Set("Content-Type", contentType)
	p.request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }
	p.request.Body, _ = p.request.GetBody()
	p.head = wire(p.request)
	return p
}

// at returns the page on another host, for HTTP/1.1.
func (p page) at(host string) page {
	p.head = bytes.Replace(p.head, []byte(originHost), []byte(host), 1)
	return p
}

func wire(request *http.Request) []byte {
	var text bytes.Buffer
	if err := request.Write(&text); err != nil {
		panic(err)
	}
	return text.Bytes()
}

// records returns size bytes like those of an API's answer. A run of one letter would flatter a scrubber.
func records(size int) []byte {
	random := rand.New(rand.NewPCG(1, 2))
	words := strings.Fields("the task asks for a quick check of each invoice sent last week by Billing and what is still due")
	var text []byte
	for len(text) < size {
		text = fmt.Appendf(text, `{"id":"msg_%016x","tokens":%d,"text":"`, random.Uint64(), random.IntN(4096))
		for range 20 {
			text = append(append(text, words[random.IntN(len(words))]...), ' ')
		}
		text = append(text, "\"}\n"...)
	}
	return append(text[:size-1], '\n')
}

// check reads a reply and fails unless it is this page, byte for byte.
func (p page) check(reply *http.Response) error {
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("got %q", reply.Status)
	}
	rest := expected(p.body)
	if _, err := io.CopyBuffer(&rest, reply.Body, make([]byte, min(len(p.body), 32<<10))); err != nil {
		return err
	}
	if len(rest) > 0 {
		return fmt.Errorf("the body is %d bytes short", len(rest))
	}
	return nil
}

// expected is a writer that accepts only the bytes it holds.
type expected []byte

func (e *expected) Write(p []byte) (int, error) {
	rest, ok := bytes.CutPrefix(*e, p)
	if !ok {
		return 0, errors.New("the body differs from the origin's")
	}
	*e = rest
	return len(p), nil
}
