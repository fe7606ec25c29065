package socket

import "net"

// beneath returns the connection that conn wraps, or nil. A wrapper shows it
// as tls.Conn does, with a NetConn method.
func beneath(conn net.Conn) net.Conn {
	if wrapper, ok := conn.(interface{ NetConn() net.Conn }); ok {
		return wrapper.NetConn()
	}
	return nil
}

// Of returns the innermost connection.
func Of(conn net.Conn) net.Conn {
	for inner := beneath(conn); inner != nil; inner = beneath(conn) {
		conn = inner
	}
	return conn
}

// Reset ends conn with a TCP reset and no TLS close_notify, so that the peer
// cannot take it for the end of a message.
func Reset(conn net.Conn) {
	conn = Of(conn)
	if tcp, ok := conn.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

// CloseWrite ends the sending side of every layer. If the peer is gone, a read finds out how.
func CloseWrite(conn net.Conn) {
	for layer := conn; layer != nil; layer = beneath(layer) {
		if half, ok := layer.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
	}
}

// Deliver is [Conn.Deliver] for the socket beneath conn.
func Deliver(conn net.Conn) {
	if socket, ok := Of(conn).(interface{ Deliver() }); ok {
		socket.Deliver()
	}
}
