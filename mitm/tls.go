package mitm

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/postern-proxy/postern/internal/refusal"
	"github.com/postern-proxy/postern/rules"
)

const (
	protoHTTP2 = "h2"
	protoHTTP1 = "http/1.1"
	protoACME  = "acme-tls/1"
)

func (s *Server) newTLSConfig() *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS12,
		NextProtos:         []string{protoHTTP2, protoHTTP1},
		GetConfigForClient: noteHello,
		GetCertificate:     s.certificate,
		// crypto/tls does not bind a ticket to the name it was issued for, and
		// every handshake would pay for one whether or not the client resumes.
		SessionTicketsDisabled: true,
		// Small first records help on lossy links. A sandbox is next door.
		DynamicRecordSizingDisabled: true,
	}
}

// arrivalOf finds the Arrival of a connection that greet gave to crypto/tls.
func arrivalOf(c net.Conn) *rules.Arrival {
	return c.(*conn).from //nolint:forcetypeassert // greet wraps nothing else
}

// noteHello runs before anything is negotiated, so that a failure is logged with its name.
func noteHello(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	arrivalOf(hello.Conn).ServerName = hello.ServerName
	if slices.Contains(hello.SupportedProtos, protoACME) {
		return nil, handshakeFailed(refusal.RequestNotAllowed, "the client asked for an ACME challenge")
	}
	return nil, nil // keeps the shared config
}

func (s *Server) certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	host, err := leafHost(arrivalOf(hello.Conn))
	if err != nil {
		return nil, handshakeFailed(refusal.RequestMalformed, "the client's server name is not a valid host")
	}
	ctx, cancel := context.WithTimeout(context.Background(), greetingTimeout)
	defer cancel()
	leaf, err := s.leaves.Leaf(ctx, host.String())
	if refused, ok := errors.AsType[*refusal.Error](err); ok {
		return nil, refused
	} else if err != nil {
		return nil, handshakeFailed(refusal.CredentialUnavailable, "no certificate could be issued; the CA may have expired")
	}
	return leaf, nil
}

// leafHost is the name that the client will verify.
func leafHost(from *rules.Arrival) (rules.Host, error) {
	switch {
	case from.ServerName != "":
		return rules.ParseHost(from.ServerName)
	case from.Transparent:
		return rules.ParseHost(from.Destination.Addr().String())
	default:
		return from.Connect.Host, nil
	}
}

func handshakeFailed(code refusal.Code, cause string) *refusal.Error {
	return &refusal.Error{Code: code, What: "the TLS handshake failed", Cause: cause}
}

const causeUntrusted = "the client does not trust the CA; give it ca.pem"

// handshakeCauses goes by the text of crypto/tls's errors, which have no exported types.
var handshakeCauses = []struct{ prefix, cause string }{
	{"remote error: tls: unknown certificate", causeUntrusted},
	{"remote error: tls: bad certificate", causeUntrusted},
	// OpenSSL sends its alert unencrypted when it rejects a TLS 1.3 certificate.
	{"local error: tls: bad record MAC", causeUntrusted},
	{"remote error: tls: expired certificate", "the client finds the certificate expired; check its clock"},
	{"remote error:", "the client ended the handshake with an alert"},
	{"tls: client offered only unsupported versions", "the client offers no TLS version from 1.2 up"},
	{"tls: client requested unsupported application protocols", "the client offers neither h2 nor http/1.1"},
	{"tls: no cipher suite supported", "the client offers no cipher suite for an ECDSA certificate"},
}

// explainHandshake gives a fixed cause: err itself can quote the client's bytes.
func explainHandshake(err error) *refusal.Error {
	if ours, ok := errors.AsType[*refusal.Error](err); ok {
		return ours
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return handshakeFailed(refusal.DeadlineExceeded, "the client did not finish the handshake in time")
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		return handshakeFailed(refusal.RequestMalformed, "the client left during the handshake; it may not trust the CA")
	}
	for _, known := range handshakeCauses {
		if strings.HasPrefix(err.Error(), known.prefix) {
			return handshakeFailed(refusal.RequestMalformed, known.cause)
		}
	}
	return handshakeFailed(refusal.RequestMalformed, "the client's handshake is malformed or unsupported")
}
