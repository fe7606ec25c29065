package proxy

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/postern-proxy/postern/internal/approval"
	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/internal/telemetry"
	"github.com/postern-proxy/postern/rules"
)

// maxConfirmed bounds a body that is kept for a person to see, whatever the route allows.
const maxConfirmed = 16 << 20

// perAttempt are headers that differ between a call and its retry, and decide nothing. They are not sent.
var perAttempt = []string{
	"Content-Length", "Expect", "Date", "Traceparent", "Tracestate", "Baggage", "Sentry-Trace", "X-Request-Id",
	"X-Amzn-Trace-Id", "X-Stainless-Retry-Count",
}

// heldRequest is all of a request that goes out, but for its method and URL.
type heldRequest struct {
	Body   string      `json:"body,omitempty"`
	Binary []byte      `json:"body_base64,omitempty"` // in place of a Body that is not text
	Header http.Header `json:"headers"`
}

// confirm sends a call once a person has approved it, and as they saw it.
func (c *call) confirm() error {
	desk := c.proxy.approvals
	if desk == nil {
		return &refusal.Error{Code: refusal.ApprovalRequired, What: "this proxy has nobody to ask", Key: "routes[].confirm"}
	}
	c.record.Enter(telemetry.Approval)
	body := desk.Admit(c.grant.Caller().ID(), c.r.Body)
	defer body.Close()
	held, err := c.holdRequest(body)
	if err != nil {
		return err
	}
	request, _, err := c.approvalRequest(held)
	if err != nil {
		return err
	}
	ticket, err := desk.Ask(c.r.Context(), request)
	if err != nil {
		return err
	}

	c.grant.End()
	if c.grant, err = c.decide(); err != nil {
		return err
	}
	defer c.grant.End()
	request, state, err := c.approvalRequest(held)
	if err != nil {
		return err
	}
	run, err := desk.Spend(c.r.Context(), ticket, request)
	if err != nil {
		return err
	}
	run.Note(&c.record)
	if err = c.restoreRequest(run.Arguments, state); err == nil {
		err = c.forward()
	}
	c.finishRun(run, held, state, err)
	return err
}

func (c *call) holdRequest(from io.Reader) (held heldRequest, err error) {
	limits := c.grant.Limits()
	limit := min(limits.Request, maxConfirmed)
	tooLarge := errTooLarge(refusal.RequestTooLarge, "request", limit)
	if c.r.ContentLength > limit {
		return held, tooLarge
	}
	_ = http.NewResponseController(c.w).SetReadDeadline(time.Now().Add(limits.Timeout))
	body, err := io.ReadAll(io.LimitReader(from, limit+1))
	switch {
	case refusal.CodeOf(err) == refusal.RateLimited:
		return held, err
	case err != nil:
		return held, errBadBody
	case int64(len(body)) > limit:
		return held, tooLarge
	case isText(body):
		held.Body = string(body)
	default:
		held.Binary = body
	}
	held.Header = c.r.Header.Clone()
	c.removeOwnHeaders(held.Header)
	for _, name := range perAttempt {
		delete(held.Header, name)
	}
	// JSON would show, and digest, all invalid bytes alike.
	valid := utf8.ValidString(c.grant.URI())
	for _, values := range held.Header {
		for _, value := range values {
			valid = valid && utf8.ValidString(value)
		}
	}
	if !valid {
		return held, &refusal.Error{Code: refusal.RequestMalformed, What: "a call that needs approval must have its URL and headers in UTF-8"}
	}
	return held, nil
}

// isText is false of a body that is largely control characters, each of which JSON would make six bytes.
func isText(body []byte) bool {
	controls := 0
	for _, b := range body {
		if b < ' ' && b != '\n' && b != '\r' && b != '\t' {
			controls++
		}
	}
	return controls <= max(1024, len(body)/16) && utf8.Valid(body)
}

// approvalRequest describes the call as it stands now, which includes its target's state.
func (c *call) approvalRequest(held heldRequest) (approval.Request, targetState, error) {
	state, err := c.readState(c.r.Context(), held.Header)
	var arguments bytes.Buffer
	encoder := json.NewEncoder(&arguments)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(held) // strings always encode
	request := approval.Request{
		Policy: c.policy, Grant: c.grant, CallID: c.record.ID.String(),
		Action: telemetry.LoggedMethod(c.r.Method), Target: c.r.Method + " " + c.grant.URL(), Class: rules.Unknown,
		Arguments: bytes.TrimSpace(arguments.Bytes()), State: state.digest, Preview: approval.Preview{Before: state.text},
	}
	switch {
	case c.r.Method == http.MethodDelete:
		request.Class, request.Preview.Proposed = rules.Destructive, new("")
	case c.r.Method == http.MethodPut && held.Binary == nil:
		request.Preview.Proposed = &held.Body
	}
	if state.text == nil {
		request.Preview.Proposed = nil
	}
	return request, state, err
}

// restoreRequest makes the call's request from the stored bytes alone.
func (c *call) restoreRequest(arguments []byte, state targetState) error {
	var held heldRequest
	if err := json.Unmarshal(arguments, &held); err != nil {
		return err
	}
	body := slices.Concat(held.Binary, []byte(held.Body))
	c.r = c.r.WithContext(c.r.Context())
	c.r.Header, c.r.Trailer = held.Header, nil
	c.r.Body, c.r.ContentLength = heldBody{bytes.NewReader(body)}, int64(len(body))
	own := held.Header["If-Match"]
	if c.guarded = state.strongTag() && (own == nil || slices.Equal(own, []string{"*"})); c.guarded {
		held.Header.Set("If-Match", state.tag)
	}
	return nil
}

// finishRun reads the target again for the history, without keeping the client waiting.
func (c *call) finishRun(run *approval.Run, held heldRequest, before targetState, err error) {
	result := strconv.Itoa(c.record.Status)
	if err != nil {
		result = errClientLeft.Error()
		if refused := c.blame(err); refused != nil {
			result = string(refused.Code)
		}
	}
	ctx := context.WithoutCancel(c.r.Context())
	grant := c.stateGrant()
	go func() {
		var after targetState
		if before.text != nil {
			after, _ = c.proxy.fetchState(ctx, grant, held.Header)
		}
		run.Finish(ctx, result, after.text)
	}()
}
