package resolver

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"
)

const (
	udpWorkers           = 8 // further queries wait in the socket's buffer
	maxDNSConns          = 512
	maxDNSConnsPerSource = 32
	maxQuerySize         = 4096
	dnsConnTimeout       = 10 * time.Second // for each query and its reply
	acceptPause          = 50 * time.Millisecond
)

// DNSServer answers a sandbox's queries and forwards none. An allowed name gets
// an address that leads to Postern, and an empty answer for other types. Any
// other name gets NXDOMAIN.
type DNSServer struct {
	// Allow decides a name, given as asked but without the final dot. Odd bytes
	// are escaped as in a zone file. It is called concurrently. Nil allows nothing.
	Allow func(source netip.Addr, name string) bool

	// Answer holds addresses that lead to Postern. If it is empty, the answer is
	// the local address at which the query arrived.
	Answer []netip.Addr

	// Tunnel, if set, may give an allowed name an address of its own, which is
	// then the only answer: on any other, a client that sends no name would be lost.
	Tunnel func(name string) (netip.Addr, bool)
}

// Serve answers on both sockets, and closes them before it returns. It returns
// nil when ctx is done, and an error if a socket fails first.
func (s *DNSServer) Serve(ctx context.Context, udp net.PacketConn, tcp net.Listener) error {
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error {
		<-running.Done()
		return errors.Join(udp.Close(), tcp.Close())
	})
	group.Go(func() error { return s.serveTCP(running, tcp) })
	group.Go(func() error {
		socket, err := newDatagramSocket(udp)
		if err != nil {
			return err
		}
		for range udpWorkers {
			group.Go(func() error { return s.serveUDP(socket) })
		}
		return nil
	})
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

func (s *DNSServer) serveUDP(socket datagramSocket) error {
	packet, control := make([]byte, maxQuerySize), make([]byte, controlSize)
	for {
		n, source, local, err := socket.receive(packet, control)
		if err != nil {
			return err
		}
		if reply := s.respond(packet[:n], source.Addr(), local, dns.MinMsgSize); reply != nil {
			socket.send(reply, local, source)
		}
	}
}

func (s *DNSServer) serveTCP(ctx context.Context, listener net.Listener) error {
	var conns sync.WaitGroup
	defer conns.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	slots := connSlots{bySource: make(map[netip.Addr]int)}
	for {
		conn, err := listener.Accept()
		if err != nil {
			if errors.Is(err, net.ErrClosed) || ctx.Err() != nil {
				return err
			}
			time.Sleep(acceptPause) // out of descriptors, for now
			continue
		}
		source := addrOf(conn.RemoteAddr())
		if !slots.take(source) {
			_ = conn.Close()
			continue
		}
		conns.Go(func() {
			defer slots.free(source)
			s.serveConn(ctx, conn, source)
		})
	}
}

func (s *DNSServer) serveConn(ctx context.Context, conn net.Conn, source netip.Addr) {
	hangUp := func() { _ = conn.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	framed, packet := dns.Conn{Conn: conn}, make([]byte, maxQuerySize)
	for conn.SetDeadline(time.Now().Add(dnsConnTimeout)) == nil {
		n, err := framed.Read(packet)
		if err != nil {
			return
		}
		reply := s.respond(packet[:n], source, addrOf(conn.LocalAddr()), dns.MaxMsgSize)
		if reply == nil {
			return
		}
		if _, err := framed.Write(reply); err != nil {
			return
		}
	}
}

// connSlots caps TCP connections in total, and by source so that one sandbox cannot take them all.
type connSlots struct {
	mu       sync.Mutex
	total    int
	bySource map[netip.Addr]int
}

func (c *connSlots) take(source netip.Addr) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.total >= maxDNSConns || c.bySource[source] >= maxDNSConnsPerSource {
		return false
	}
	c.total++
	c.bySource[source]++
	return true
}

func (c *connSlots) free(source netip.Addr) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.total--
	if c.bySource[source]--; c.bySource[source] == 0 {
		delete(c.bySource, source)
	}
}

// addrOf returns a socket address's IP, or the zero Addr if it has none.
func addrOf(addr net.Addr) netip.Addr {
	parsed, _ := netip.ParseAddrPort(addr.String())
	return parsed.Addr()
}
