//go:build soak

package soak

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/postern-proxy/postern/internal/refusal"
)

var (
	errWrongCredential = errors.New("a wrong credential")
	errStaleCredential = errors.New("a stale credential")
	errEchoed          = errors.New("an echoed secret")
	errMisdelivered    = errors.New("not this call's content")
	errRepeated        = errors.New("a write received twice")
	errGrowth          = errors.New("growth")
)

const secretPrefix = "sk-soak-planted-"

func secret(owner string, version int64) string {
	return fmt.Sprintf("%s%s-%08d", secretPrefix, owner, version)
}

// checkCredential wants a secret of owner, no older than the one in force when the call began.
func checkCredential(header, owner string, least int64) error {
	version, err := strconv.ParseInt(strings.TrimPrefix(header, "Bearer "+secretPrefix+owner+"-"), 10, 64)
	if err != nil {
		return fmt.Errorf("%w: %q for %s", errWrongCredential, header, owner)
	}
	if version < least {
		return fmt.Errorf("%w: %q after version %d", errStaleCredential, header, least)
	}
	return nil
}

// answer is about size bytes that name the call throughout, with echo in the middle.
func answer(id, echo string, size int) string {
	half := strings.Repeat(id+";", size/2/(len(id)+1))
	return half + "[" + echo + "]" + half
}

func checkScrubbed(text string) error {
	if strings.Contains(text, secretPrefix) {
		return errEchoed
	}
	return nil
}

func checkAnswer(text, id string, size int) error {
	if err := checkScrubbed(text); err != nil {
		return err
	}
	_, echo, _ := strings.Cut(text, "[")
	echo, _, _ = strings.Cut(echo, "]")
	if text != answer(id, echo, size) || strings.Trim(strings.TrimPrefix(echo, "Bearer "), "*") != "" {
		return fmt.Errorf("%w: %d bytes, %.200q", errMisdelivered, len(text), text)
	}
	return nil
}

type refused refusal.Code

func (r refused) Error() string { return "refused with " + string(r) }

func checkHead(response *http.Response, id string) error {
	if code := response.Header.Get(refusal.Header); code != "" {
		return refused(code)
	}
	return checkAnswer(response.Header.Get(echoHeader), id, smallSize)
}

// outageExplains takes site.outages from before and after the call.
func outageExplains(err error, before, after int64) bool {
	return errors.Is(err, refused(refusal.CredentialUnavailable)) && (before%2 == 1 || after != before)
}

type writes struct{ seen sync.Map }

func (w *writes) receive(id string) error {
	if _, twice := w.seen.LoadOrStore(id, true); twice {
		return errRepeated
	}
	return nil
}

type usage struct{ Goroutines, Descriptors, HeapKiB int }

// slack covers the idle connections to Vault and the MCP server, whose number varies.
var slack = usage{Goroutines: 16, Descriptors: 8, HeapKiB: 2048}

func checkGrowth(early, late usage) error {
	if late.Goroutines > early.Goroutines+slack.Goroutines ||
		late.Descriptors > early.Descriptors+slack.Descriptors || late.HeapKiB > early.HeapKiB+slack.HeapKiB {
		return fmt.Errorf("%w: from %+v to %+v", errGrowth, early, late)
	}
	return nil
}

func TestEachCheckCanFail(t *testing.T) {
	key, base, seen := "Bearer "+secret("acme", 7), usage{20, 20, 4000}, new(writes)
	for i, c := range []struct{ got, want error }{
		{checkCredential(key, "acme", 7), nil},
		{checkCredential(key, "acme", 8), errStaleCredential},
		{checkCredential(key, "bolt", 7), errWrongCredential},
		{checkCredential("", "acme", 0), errWrongCredential},
		{checkAnswer(answer("a", "Bearer ***", smallSize), "a", smallSize), nil},
		{checkAnswer(answer("a", key, smallSize), "a", smallSize), errEchoed},
		{checkAnswer(answer("b", "Bearer ***", smallSize), "a", smallSize), errMisdelivered},
		{checkAnswer(answer("a", "Bearer ***", smallSize)[1:], "a", smallSize), errMisdelivered},
		{seen.receive("a"), nil},
		{seen.receive("a"), errRepeated},
		{checkGrowth(base, base), nil},
		{checkGrowth(base, usage{60, 20, 4000}), errGrowth},
		{checkGrowth(base, usage{20, 60, 4000}), errGrowth},
		{checkGrowth(base, usage{20, 20, 8000}), errGrowth},
	} {
		if !errors.Is(c.got, c.want) {
			t.Errorf("case %d: got %v, want %v", i, c.got, c.want)
		}
	}
	down := refused(refusal.CredentialUnavailable)
	if !outageExplains(down, 1, 1) || !outageExplains(down, 0, 2) || outageExplains(down, 2, 2) || outageExplains(refused(refusal.DNSFailed), 1, 1) {
		t.Error("an outage must explain credential_unavailable while it lasts, and nothing else")
	}
}
