// Package webhook tells a URL that a call is waiting for a person. A notice is
// sent at most once, and nothing depends on its arrival or on the answer.
package webhook

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/rules"
)

const (
	formatVersion = 1
	queueLength   = 256
	patience      = 10 * time.Second
)

// Options say where notices go.
type Options struct {
	URL    string
	Client *http.Client
	// Key is asked for each notice, so that a rotation needs no restart.
	Key func(context.Context) (string, error)
	// Page returns the approval page's URL, or "".
	Page func() string
}

type notice struct {
	Version int        `json:"v"`
	ID      string     `json:"id"`
	Sandbox string     `json:"sandbox"`
	Action  string     `json:"action"`
	Class   rules.Risk `json:"class"`
	Expires time.Time  `json:"expires"`
	URL     string     `json:"url,omitempty"`
}

// Sender sends notices one at a time, from a goroutine of its own.
type Sender struct {
	opts     Options
	queue    chan approval.Summary
	failures atomic.Uint64
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// Start returns a Sender that runs until Close.
func Start(opts Options) *Sender {
	ctx, stop := context.WithCancel(context.Background())
	s := &Sender{opts: opts, queue: make(chan approval.Summary, queueLength), stop: stop}
	s.running.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case call := <-s.queue:
				if !s.deliver(ctx, call) {
					s.failures.Add(1)
				}
			}
		}
	})
	return s
}

// Notify never blocks: with the queue full, the notice counts as failed.
func (s *Sender) Notify(call approval.Summary) {
	select {
	case s.queue <- call:
	default:
		s.failures.Add(1)
	}
}

// Failures counts the notices that were dropped, or not answered with a 2xx.
func (s *Sender) Failures() uint64 { return s.failures.Load() }

// Close abandons the notices that have not gone out.
func (s *Sender) Close() {
	s.stop()
	s.running.Wait()
}

func (s *Sender) deliver(ctx context.Context, call approval.Summary) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request, err := s.request(ctx, call)
	if err != nil {
		return false
	}
	response, err := s.opts.Client.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode/100 == 2
}

func (s *Sender) request(ctx context.Context, call approval.Summary) (*http.Request, error) {
	key, err := s.opts.Key(ctx)
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(notice{formatVersion, call.ID, call.Sandbox, call.Action, call.Class, call.Expires, s.opts.Page()})
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.opts.URL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	now := strconv.FormatInt(time.Now().Unix(), 10)
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(now + "."))
	mac.Write(body)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Postern-Timestamp", now)
	request.Header.Set("Postern-Signature", fmt.Sprintf("v1=%x", mac.Sum(nil)))
	return request, nil
}
