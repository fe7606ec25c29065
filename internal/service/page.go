package service

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"sync"

	"github.com/postern-proxy/postern/internal/admin"
	"github.com/postern-proxy/postern/internal/approval"
)

// page is the approval page: on listen.admin, or else on a spare port once somebody asks for it.
type page struct {
	recent *admin.Recent
	spare  *sparePort

	mu     sync.Mutex
	server *admin.Server
	url    string // of listen.admin, if that is served
}

// PageLink returns a one-time link that signs p in to the approval page, which it starts if need be.
func (s *Service) PageLink(p approval.Person) (string, error) {
	s.page.mu.Lock()
	defer s.page.mu.Unlock()
	if s.page.server == nil {
		listener, err := s.page.spare.listen()
		if err != nil {
			return "", fmt.Errorf("the approval page has no loopback port: %w", err)
		}
		server := admin.New(admin.Options{Desk: s.desk, Origin: plainOrigin(listener), Recent: s.page.recent})
		go func() { _ = serveHTTP(s.page.spare.held, listener, server) }() // calls go on without their page
		s.page.server = server
	}
	return s.page.server.Link(p), nil
}

// servePage serves listen.admin until ctx is done.
func (s *Service) servePage(ctx context.Context, listener net.Listener) error {
	listener, opts, err := s.securePage(ctx, listener)
	if err != nil {
		return err
	}
	server := admin.New(opts)
	s.page.mu.Lock()
	s.page.server, s.page.url = server, opts.Origin.String()
	s.page.mu.Unlock()
	return serveHTTP(ctx, listener, s.withControl(server))
}

func (s *Service) pageURL() string {
	s.page.mu.Lock()
	defer s.page.mu.Unlock()
	return s.page.url
}

func plainOrigin(listener net.Listener) *url.URL {
	return &url.URL{Scheme: "http", Host: listener.Addr().String()}
}

// pageAddresses are the ways to the page besides its listener: the spare port, and admin.url, which may be a proxy in front.
func (s *Service) pageAddresses() []string {
	var addresses []string
	if s.page.spare.address.IsValid() {
		addresses = append(addresses, s.page.spare.address.String())
	}
	if u := s.settings.Admin.URL; u != nil {
		usual := map[string]string{"http": "80", "https": "443"}[u.Scheme]
		addresses = append(addresses, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), usual)))
	}
	return addresses
}
