package hatch

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/user"
	"regexp"
	"slices"
	"strconv"

	"github.com/postern-proxy/postern/internal/approval"
)

var hexadecimal = regexp.MustCompile(`^[0-9a-f]{1,64}$`)

// person is the user who runs this process, which is who every peer is.
func person() approval.Person {
	name := strconv.Itoa(os.Geteuid())
	if account, err := user.LookupId(name); err == nil {
		name = account.Username
	}
	return approval.Person{Name: name, Owner: true}
}

// MountApprovals adds the handlers that [Approvals] calls. link returns a sign-in link for the page.
func MountApprovals(mux *http.ServeMux, desk *approval.Desk, link func(approval.Person) (string, error)) {
	mux.Handle("GET /v1/approvals", JSON(func(r *http.Request) ([]approval.Summary, error) {
		return desk.Pending(r.Context(), person())
	}))
	mux.Handle("GET /v1/approvals/{id}", JSON(func(r *http.Request) (approval.Detail, error) {
		detail, err := desk.Show(r.Context(), person(), r.PathValue("id"))
		if errors.Is(err, approval.ErrNotFound) {
			err = &Error{Status: http.StatusNotFound, Message: err.Error()}
		}
		return detail, err
	}))
	for _, verb := range []Verb{Approve, Deny} {
		mux.Handle("POST /v1/approvals/{id}/"+string(verb), JSON(func(r *http.Request) (approval.Summary, error) {
			who := person()
			summary, err := desk.Decide(r.Context(), who, r.PathValue("id"), verb == Approve)
			if errors.Is(err, approval.ErrNotApprover) {
				err = &Error{Status: http.StatusForbidden, Message: fmt.Sprintf("%v: sandboxes[].approvers does not list %q", err, who.Name)}
			}
			return summary, err
		}))
	}
	mux.Handle("POST /v1/links", JSON(func(*http.Request) (string, error) { return link(person()) }))
}

// Verb is a decision.
type Verb string

// The decisions.
const (
	Approve Verb = "approve"
	Deny    Verb = "deny"
)

// Approvals reaches the waiting calls of every process that uses a state folder.
type Approvals struct {
	StateDir string
	// Warn hears of each process that failed to answer. The others are still used.
	Warn func(error)
}

// answered leaves out the processes that failed, or do not have what was asked for.
func answered[T any](ctx context.Context, a Approvals, path string) ([]Answer[T], error) {
	answers, err := AskAll[T](ctx, a.StateDir, path)
	return slices.DeleteFunc(answers, func(answer Answer[T]) bool {
		if no, ok := errors.AsType[*Error](answer.Err); answer.Err != nil && (!ok || no.Status != http.StatusNotFound) {
			a.Warn(fmt.Errorf("%s: %w", answer.From, answer.Err))
		}
		return answer.Err != nil
	}), err
}

// Waiting is the calls that wait for a person.
type Waiting struct {
	// Calls is oldest first, and has a call once even if several replicas know it.
	Calls []approval.Summary
	// Answered is every process that answered, and Holding those that have a call which no earlier one has.
	Answered, Holding []Process
}

// Waiting asks every process.
func (a Approvals) Waiting(ctx context.Context) (Waiting, error) {
	answers, err := answered[[]approval.Summary](ctx, a, "/v1/approvals")
	w, seen := Waiting{Calls: []approval.Summary{}}, map[approval.Digest]bool{}
	for _, answer := range answers {
		known := len(w.Calls)
		for _, call := range answer.Result {
			if !seen[call.Digest] {
				seen[call.Digest], w.Calls = true, append(w.Calls, call)
			}
		}
		if w.Answered = append(w.Answered, answer.From); len(w.Calls) > known {
			w.Holding = append(w.Holding, answer.From)
		}
	}
	slices.SortStableFunc(w.Calls, func(a, b approval.Summary) int { return a.Filed.Compare(b.Filed) })
	return w, err
}

// Pages returns the processes whose page is worth opening: those that hold calls, else each serve, else all.
func (w Waiting) Pages() []Process {
	if len(w.Holding) > 0 {
		return w.Holding
	}
	if servers := slices.DeleteFunc(slices.Clone(w.Answered), func(p Process) bool { return p.Kind != Serve }); len(servers) > 0 {
		return servers
	}
	return w.Answered
}

// Link returns a one-time link that signs the owner in to p's page.
func (p Process) Link(ctx context.Context) (string, error) {
	return Call[string](ctx, p, http.MethodPost, "/v1/links", nil)
}

// Held is a call and a process that has it.
type Held struct {
	approval.Detail
	by Process
}

// Show finds a call by its id or whole digest.
func (a Approvals) Show(ctx context.Context, id string) (Held, error) {
	if !hexadecimal.MatchString(id) {
		return Held{}, approval.ErrNotFound
	}
	answers, err := answered[approval.Detail](ctx, a, "/v1/approvals/"+id)
	if err != nil {
		return Held{}, err
	}
	if len(answers) == 0 {
		return Held{}, approval.ErrNotFound
	}
	return Held{answers[0].Result, answers[0].From}, nil
}

// Decide names the call by the digest of the bytes in h, so that no other call can be meant.
func (h Held) Decide(ctx context.Context, verb Verb) (approval.Summary, error) {
	path := fmt.Sprintf("/v1/approvals/%s/%s", approval.DigestOf([]byte(h.Canonical)), verb)
	summary, err := Call[approval.Summary](ctx, h.by, http.MethodPost, path, nil)
	if err != nil && !errors.As(err, new(*Error)) && !errors.Is(err, errGone) {
		return summary, fmt.Errorf("%s may or may not have taken the decision: %w", h.by, err)
	} else if err != nil {
		return summary, fmt.Errorf("%s: %w", h.by, err)
	}
	return summary, nil
}
