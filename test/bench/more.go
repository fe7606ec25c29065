//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
)

const (
	transparentAddress = "127.0.0.2" + originPort
	dnsAddress         = "127.0.0.1:5353"
	tunnelHost         = "tunnel.example.com" // the one host that needs no credential
	manyDomain         = ".many.example.com"

	moreConfig     = "postern-more.yaml"
	moreGateConfig = "postern-more-gate.yaml"

	uploadPath    = "/v1/upload"
	eventsPath    = "/v1/events"
	grpcPath      = "/v1/grpc"
	socketPath    = "/v1/socket"
	largeEndpoint = "/mcp/large"

	manyHosts, manyTools, eventCount = 1000, 1000, 100
)

var event = slices.Concat([]byte("data: "), records(120), []byte("\n"))

// moreRows is the second set. A figure is CPU time, unless it is a latency.
func moreRows() []row {
	var set []row
	through := posternVariant("Postern", moreConfig, nil)
	add := func(name, title string, m measure) {
		set = append(set, row{name: name, title: title, measure: m, postern: through})
	}
	sizes := func(name, title string, load func(clients int, p page) workload) {
		add(name, title+", 1 KiB, µs each", cpuPerCall(load(16, smallPage)))
		add(name+"-large", title+", 4 MiB, µs a MiB", per(largeMiB, cpuPerCall(load(2, largePage))))
	}
	add("p50", "Latency added for one client, p50, µs", addedLatency(0.5))
	add("p99", "Latency added for one client, p99, µs", addedLatency(0.99))
	sizes("get", "GET, for comparison", keptAlive)
	sizes("steered", "GET in transparent mode", func(clients int, p page) workload { return transparently(keptAlive(clients, p)) })
	add("steered-tls", "New TLS connection in transparent mode, µs", cpuPerCall(transparently(reconnecting(16))))
	add("jailed", "GET under `postern run`, one client, 1 KiB, µs each", underRun(smallPage, 1000))
	add("jailed-large", "GET under `postern run`, one client, 4 MiB, µs a MiB", per(largeMiB, underRun(largePage, 20)))
	sizes("post", "Upload, with its audit line", uploads)
	add("post-alone", "Upload, with its audit line, one client, 1 KiB, µs each", cpuPerCall(uploads(1, smallPage)))
	for _, encoding := range []string{"gzip", "br", "zstd"} {
		sizes(encoding, "Answer in "+encoding+", decoded and scrubbed", func(clients int, p page) workload {
			return keptAlive(clients, pageOf(p.request.URL.Path+"."+encoding, p.body))
		})
	}
	add("events", "Event stream, µs an event", per(eventCount, cpuPerCall(keptAlive(16, pageOf(eventsPath, bytes.Repeat(event, eventCount))))))
	sizes("ws", "WebSocket message and its echo", webSocketEchoes)
	sizes("grpc", "gRPC message and its echo", grpcEchoes)
	sizes("tunnel", "GET in a tunnel", tunnelled)
	add("hosts", "First call to each of 1,000 hosts, µs", firstVisits)
	add("dns", "DNS query, µs", cpuPerCall(lookups(16)))
	add("refusal", "Refused call, µs", cpuPerCall(refusals(16)))

	through = posternVariant("Postern", moreGateConfig, func(l *lab) { l.needPins(moreGateConfig) })
	add("result", "Tool result of 8 MiB, µs a MiB", per(2*largeMiB, cpuPerCall(toolReads(1, largeEndpoint))))
	add("tools", "Read on a server with 1,000 tools, with `recheck`, µs", cpuPerCall(toolReads(16, recheckedEndpoint)))
	add("tools-relist", "Read on a server with 1,000 tools, listed before each, one client, µs", cpuPerCall(toolReads(1, relistedEndpoint)))
	return set
}

func uploads(clients int, p page) workload {
	return keptAlive(clients, pageOf(uploadPath, []byte(strconv.Itoa(len(p.body)))).posting("application/json", p.body))
}

func grpcEchoes(streams int, p page) workload {
	message := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(p.body))), p.body...)
	return multiplexed(1, streams, pageOf(grpcPath, message).posting("application/grpc", message))
}

func refusals(clients int) workload {
	request := pageOf("/unlisted", nil).head
	return eachKeepingAlive(clients, func(conn *connection) error {
		reply, err := conn.post(request)
		if err == nil && !bytes.Contains(reply, []byte("request_not_allowed")) {
			return fmt.Errorf("got %.300q", reply)
		}
		return err
	})
}
