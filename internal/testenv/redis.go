package testenv

import (
	"context"
	"net"
	"os/exec"
	"syscall"

	"github.com/redis/go-redis/v9"
)

// Redis is a real server on loopback. It writes a snapshot only when told to.
type Redis struct {
	Address string
	URL     string

	t       T
	args    []string
	process *Process
}

// StartRedis starts a Redis that is killed when the test ends.
func StartRedis(t T) *Redis {
	t.Helper()
	address := ReserveAddress(t)
	host, port, _ := net.SplitHostPort(address)
	r := &Redis{Address: address, URL: "redis://" + address, t: t}
	r.args = []string{"--bind", host, "--port", port, "--dir", t.TempDir(), "--save", ""}
	r.Start()
	return r
}

// Start runs a stopped server, on its port and from its last snapshot.
func (r *Redis) Start() {
	r.t.Helper()
	r.process = Start(r.t, exec.Command(Program(r.t, "redis-server"), r.args...))
	if !r.process.AwaitPort(r.Address) || !r.process.Await(func() bool { return r.send("PING").Err() == nil }) {
		r.t.Fatal("redis-server did not start")
	}
}

// Stop kills the server, which loses all that came after Save.
func (r *Redis) Stop() { r.process.Kill() }

// Save writes a snapshot.
func (r *Redis) Save() { r.Do("SAVE") }

// Freeze leaves the server's connections open and unanswered.
func (r *Redis) Freeze() { freeze(r.t, r.process.cmd.Process) }

// Thaw undoes Freeze.
func (r *Redis) Thaw() { must(r.t, r.process.cmd.Process.Signal(syscall.SIGCONT)) }

// Do sends a command, which must succeed.
func (r *Redis) Do(args ...any) *redis.Cmd {
	r.t.Helper()
	cmd := r.send(args...)
	must(r.t, cmd.Err())
	return cmd
}

func (r *Redis) send(args ...any) *redis.Cmd {
	client := redis.NewClient(&redis.Options{Addr: r.Address, Protocol: 2, DisableIdentity: true})
	defer client.Close()
	return client.Do(context.Background(), args...)
}
