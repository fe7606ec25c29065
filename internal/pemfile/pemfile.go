// Package pemfile reads the certificate and key files that operators supply.
//
// The standard decoder passes over a block that it cannot read, or that follows
// a byte order mark, so a bundle would lose a certificate without a word.
package pemfile

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
)

const (
	maxSize       = 1 << 20
	maxBundleSize = 16 << 20
)

// Read returns a file of up to 1 MiB, ready for the PEM decoder.
func Read(path string) ([]byte, error) { return read(path, maxSize) }

func read(path string, limit int) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(text) > limit {
		return nil, fmt.Errorf("%q is larger than %d MiB", path, limit>>20)
	}
	// Files that were joined can have a mark before each part.
	return bytes.ReplaceAll(text, []byte("\ufeff"), nil), nil
}

// Bundle returns a file of roots, which has at least one certificate and no damaged block.
func Bundle(path string) ([]byte, error) {
	text, err := read(path, maxBundleSize)
	if err != nil {
		return nil, err
	}
	if err := checkBlocks(text); err != nil {
		return nil, fmt.Errorf("%q: %w", path, err)
	}
	if !x509.NewCertPool().AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%q holds no PEM certificate", path)
	}
	return text, nil
}

// LoadPair reads a chain, and the key of its first certificate.
func LoadPair(certFile, keyFile string) (tls.Certificate, error) {
	certPEM, err := Read(certFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	keyPEM, err := Read(keyFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	return ParsePair(certPEM, keyPEM)
}

// ParsePair is LoadPair for what was read already.
func ParsePair(certPEM, keyPEM []byte) (tls.Certificate, error) {
	if bytes.Contains(keyPEM, []byte("ENCRYPTED")) {
		return tls.Certificate{}, errors.New("the key is encrypted; decrypt it with `openssl pkey`")
	}
	if err := checkBlocks(certPEM); err != nil {
		return tls.Certificate{}, err
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("want PEM certificates, and the key of the first one: %w", err)
	}
	return pair, nil
}

// begun finds the lines that start a certificate, unless they are commented out.
var begun = regexp.MustCompile(`(?m)^[^#\n]*-----BEGIN CERTIFICATE-----`)

func checkBlocks(text []byte) error {
	whole := 0
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			whole++
		}
	}
	if whole != len(begun.FindAllIndex(text, -1)) {
		return errors.New("a certificate's PEM block is damaged: cut short, indented, or with a line break missing")
	}
	return nil
}
