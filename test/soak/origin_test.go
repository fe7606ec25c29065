//go:build soak

package soak

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/coder/websocket"

	"github.com/postern-proxy/postern/test/rig"
)

// A call says who it is, and which secret it is owed.
const (
	idHeader      = "X-Call"
	ownerHeader   = "X-Owner"
	versionHeader = "X-Least-Version"
	echoHeader    = "X-Echo"
)

const (
	smallSize = 100
	largeSize = 300 << 10 // several of the proxy's read-ahead and cork buffers
	messages  = 4
)

// origin checks each call's credential, and echoes it in an answer that fits no other call.
type origin struct {
	ledger *ledger
	writes writes
}

func (o *origin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id, credential := r.Header.Get(idHeader), r.Header.Get("Authorization")
	least, _ := strconv.ParseInt(r.Header.Get(versionHeader), 10, 64)
	o.ledger.count("origin: credentials checked over " + r.Proto)
	o.ledger.check(id, checkCredential(credential, r.Header.Get(ownerHeader), least))
	if r.Method == http.MethodPost {
		o.ledger.count("origin: writes")
		o.ledger.check(id, o.writes.receive(id))
	}
	w.Header().Set(echoHeader, answer(id, credential, smallSize))
	switch r.URL.Path {
	case "/small":
		_, _ = io.WriteString(w, answer(id, credential, smallSize))
	case "/large":
		_, _ = io.WriteString(w, answer(id, credential, largeSize))
	case "/compressed":
		w.Header().Set("Content-Encoding", "gzip")
		zipped, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
		_, _ = io.WriteString(zipped, answer(id, credential, largeSize))
		_ = zipped.Close()
	case "/upload":
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		o.ledger.check(id, checkAnswer(string(body), id, largeSize))
		_, _ = io.WriteString(w, answer(id, credential, smallSize))
	case "/events":
		sendEvents(w, id, credential)
	case "/websocket":
		echoMessages(w, r, credential)
	case "/endless":
		rig.Send(w, answer(id, credential, largeSize))
		<-r.Context().Done()
	case "/cut":
		rig.Send(w, answer(id, credential, smallSize))
		panic(http.ErrAbortHandler)
	case "/drop":
		panic(http.ErrAbortHandler)
	}
}

func part(id string, n int) string { return fmt.Sprint(id, ".", n) }

// sendEvents splits each event inside the secret.
func sendEvents(w http.ResponseWriter, id, credential string) {
	w.Header().Set("Content-Type", "text/event-stream")
	for n := range messages {
		event := answer(part(id, n), credential, smallSize) + "\n\n"
		split := strings.IndexByte(event, '[') + len(credential)/2
		rig.Send(w, "data: "+event[:split])
		rig.Send(w, event[split:])
	}
}

func echoMessages(w http.ResponseWriter, r *http.Request, credential string) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = conn.CloseNow() }()
	for err == nil {
		var id []byte
		if _, id, err = conn.Read(r.Context()); err == nil {
			err = conn.Write(r.Context(), websocket.MessageText, []byte(answer(string(id), credential, smallSize)))
		}
	}
}
