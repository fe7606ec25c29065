package service

import (
	"context"
	"net"
	"net/netip"
	"os"
	"syscall"
)

// sparePort is a loopback port that is bound, but refuses connections until listen.
// Its address is known, and so reserved, before any sandbox makes a call.
type sparePort struct {
	address netip.AddrPort
	socket  *os.File
	err     error // why there is no socket
	// held is done after close.
	held    context.Context
	release context.CancelFunc
}

func holdSparePort() *sparePort {
	p := new(sparePort)
	p.held, p.release = context.WithCancel(context.Background())
	p.err = p.bind()
	return p
}

func (p *sparePort) bind() error {
	syscall.ForkLock.RLock() // macOS cannot set close-on-exec as it makes the socket
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return err
	}
	p.socket = os.NewFile(uintptr(fd), "spare port")
	loopback := [4]byte{127, 0, 0, 1}
	if err := syscall.Bind(fd, &syscall.SockaddrInet4{Addr: loopback}); err != nil {
		return err
	}
	name, err := syscall.Getsockname(fd)
	if bound, ok := name.(*syscall.SockaddrInet4); ok {
		p.address = netip.AddrPortFrom(netip.AddrFrom4(loopback), uint16(bound.Port))
	}
	return err
}

func (p *sparePort) listen() (net.Listener, error) {
	if p.err != nil {
		return nil, p.err
	}
	if err := syscall.Listen(int(p.socket.Fd()), syscall.SOMAXCONN); err != nil {
		return nil, err
	}
	return net.FileListener(p.socket)
}

func (p *sparePort) close() {
	p.release()
	_ = p.socket.Close()
}
