package admin

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/postern-proxy/postern/internal/approval"
)

var (
	errSignedOut   = errors.New("you are not signed in")
	errLinkSpent   = errors.New("this link has expired, or has been used")
	errShortDigest = errors.New("a call is named by its whole digest")
)

// personal answers someone who is signed in. If it fails, it has written nothing.
type personal func(w http.ResponseWriter, r *http.Request, p approval.Person) error

func (s *Server) routeAPI(mux *http.ServeMux) {
	mux.HandleFunc("GET /api/signin", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, map[string]bool{"provider": s.opts.SignIn != nil})
	})
	mux.HandleFunc("POST /api/session", s.openSession)
	for pattern, handle := range map[string]personal{
		"DELETE /api/session":                 s.closeSession,
		"GET /api/pending":                    s.pending,
		"GET /api/pending/{digest}":           s.show,
		"GET /api/pending/{digest}/canonical": s.canonical,
		"POST /api/pending/{digest}/approve":  s.decide(true),
		"POST /api/pending/{digest}/deny":     s.decide(false),
		"GET /api/history":                    s.history,
		"GET /api/history/{digest}":           s.outcome,
		"GET /api/recent":                     s.recent,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			person, ok := s.sessions.holder(bearer(r))
			if digest := r.PathValue("digest"); !ok {
				fail(w, errSignedOut)
			} else if digest != "" && len(digest) != 2*sha256.Size {
				fail(w, errShortDigest)
			} else if err := handle(w, r, person); err != nil {
				fail(w, err)
			}
		})
	}
}

func bearer(r *http.Request) string {
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

func reply[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // it fails if the browser has gone
}

func fail(w http.ResponseWriter, err error) {
	for known, status := range map[error]int{
		errSignedOut: http.StatusUnauthorized, errLinkSpent: http.StatusUnauthorized, errShortDigest: http.StatusBadRequest,
		approval.ErrNotFound: http.StatusNotFound, approval.ErrNotApprover: http.StatusForbidden,
	} {
		if errors.Is(err, known) {
			http.Error(w, known.Error(), status)
			return
		}
	}
	http.Error(w, "Postern could not use its store or its audit record", http.StatusServiceUnavailable)
}

func (s *Server) openSession(w http.ResponseWriter, r *http.Request) {
	person, ok := s.links.spend(bearer(r))
	if !ok {
		fail(w, errLinkSpent)
		return
	}
	reply(w, map[string]string{"session": s.sessions.issue(person)})
}

func (s *Server) closeSession(w http.ResponseWriter, r *http.Request, _ approval.Person) error {
	s.sessions.spend(bearer(r))
	reply(w, struct{}{})
	return nil
}

func (s *Server) pending(w http.ResponseWriter, r *http.Request, p approval.Person) error {
	waiting, err := s.opts.Desk.Pending(r.Context(), p)
	if err != nil {
		return err
	}
	rows := make([]row, len(waiting))
	for i, summary := range waiting {
		rows[i] = rowOf(summary, "")
	}
	reply(w, struct {
		Person shown     `json:"person"`
		Now    time.Time `json:"now"`
		Calls  []row     `json:"calls"`
	}{show(p.Name), time.Now(), rows})
	return nil
}

func (s *Server) show(w http.ResponseWriter, r *http.Request, p approval.Person) error {
	detail, err := s.opts.Desk.Show(r.Context(), p, r.PathValue("digest"))
	if err != nil {
		return err
	}
	call := viewOf(approval.Outcome{Detail: detail})
	call.MayDecide = p.MayApprove(detail.Approvers)
	reply(w, call)
	return nil
}

func (s *Server) canonical(w http.ResponseWriter, r *http.Request, p approval.Person) error {
	detail, err := s.opts.Desk.Show(r.Context(), p, r.PathValue("digest"))
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, detail.Canonical)
	return nil
}

func (s *Server) decide(approve bool) personal {
	return func(w http.ResponseWriter, r *http.Request, p approval.Person) error {
		summary, err := s.opts.Desk.Decide(r.Context(), p, r.PathValue("digest"), approve)
		if err == nil {
			reply(w, rowOf(summary, ""))
		}
		return err
	}
}

func (s *Server) history(w http.ResponseWriter, r *http.Request, p approval.Person) error {
	outcomes, err := s.opts.Desk.History(r.Context(), p)
	if err != nil {
		return err
	}
	rows := make([]row, len(outcomes))
	for i, o := range outcomes {
		rows[i] = rowOf(o.Summary, o.Result)
	}
	reply(w, rows)
	return nil
}

func (s *Server) outcome(w http.ResponseWriter, r *http.Request, p approval.Person) error {
	outcomes, err := s.opts.Desk.History(r.Context(), p)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(outcomes, func(o approval.Outcome) bool { return string(o.Digest) == r.PathValue("digest") })
	if i < 0 {
		return approval.ErrNotFound
	}
	reply(w, viewOf(outcomes[i]))
	return nil
}

func (s *Server) recent(w http.ResponseWriter, _ *http.Request, p approval.Person) error {
	reply(w, s.opts.Recent.seenBy(p))
	return nil
}
