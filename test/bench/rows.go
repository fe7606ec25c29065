//go:build linux

package main

import "context"

// A row is one line of the table: one workload, run through Postern and through each peer.
type row struct {
	name    string // for -rows
	title   string
	measure measure
	postern proxy
	peers   []proxy
	target  target
}

// A measure finds the cost of one unit of work through a proxy that has just started.
type measure func(ctx context.Context, t trial) (float64, error)

// A target bounds the ratio between Postern's cost and one peer's. Only one bound is set.
type target struct {
	peer     string
	minSpeed float64 // the peer's cost over Postern's
	maxCost  float64 // Postern's cost over the peer's
	under    float64 // Postern's own cost, in a row with no peer
}

var rows = []row{
	{
		name: "h1", title: "HTTP/1.1, 64 kept-alive clients, 1 KiB, µs a call",
		measure: cpuPerCall(keptAlive(64, smallPage)),
		postern: postern, peers: []proxy{squid, nginx},
		target: target{peer: squid.name, minSpeed: 2},
	},
	{
		name: "h2", title: "HTTP/2, 4 connections of 16 streams, µs a call",
		measure: cpuPerCall(multiplexed(4, 16, smallPage)),
		postern: postern, peers: []proxy{nginx}, // Squid has no HTTP/2.
		target: target{peer: nginx.name, maxCost: 2.2},
	},
	{
		name: "tls", title: "New TLS connection for each call, µs",
		measure: cpuPerCall(reconnecting(16)),
		postern: postern, peers: []proxy{squid, nginx},
		target: target{peer: squid.name, minSpeed: 2},
	},
	{
		name: "bulk", title: "4 MiB bodies, µs a MiB",
		measure: per(largeMiB, cpuPerCall(keptAlive(4, largePage))),
		postern: postern, peers: []proxy{squid, nginx},
		target: target{peer: squid.name, minSpeed: 4},
	},
	{
		name: "idle", title: "Idle connection, KiB",
		measure: memoryPerConnection(3000),
		postern: postern, peers: []proxy{squid, nginx},
		target: target{peer: squid.name, minSpeed: 2.7},
	},
	{
		name: "vault", title: "HTTP/1.1 with a Vault read per call, µs a call",
		measure: cpuPerCall(keptAlive(64, smallPage)),
		postern: posternWithVault, peers: []proxy{posternBaseline},
		target: target{peer: posternBaseline.name, minSpeed: 0.75},
	},
	{
		name: "lease", title: "HTTP/1.1 with a Vault lease made and revoked per call, µs a call",
		measure: cpuPerCall(keptAlive(16, smallPage)),
		postern: posternWithLeases,
	},
	{
		name: "gate", title: "A whole tool read through the gate, 100 tools pinned, with `recheck`, µs",
		measure: cpuPerCall(toolReads(16, recheckedEndpoint)),
		postern: posternWithGate,
		target:  target{under: 200},
	},
	{
		name: "relist", title: "Added to that by listing the 100 tools before each read, one client, µs",
		measure: addedBy(toolReads(1, relistedEndpoint), toolReads(1, recheckedEndpoint)),
		postern: posternWithGate,
	},
	{
		name: "fleet", title: "HTTP/1.1 with 10,000 sandboxes and 10,000 routes, µs a call",
		measure: settled(cpuPerCall(keptAlive(64, smallPage))),
		postern: posternLargeFleet, peers: []proxy{posternSmallFleet},
		target: target{peer: posternSmallFleet.name, maxCost: 1.1},
	},
	{
		name: "reload", title: "Reload of 10,000 sandboxes and 10,000 routes, ms",
		measure: reloadTime,
		postern: posternLargeFleet,
		target:  target{under: 1000},
	},
	{
		name: "run", title: "Time that `postern run` adds to a command, ms",
		measure: addedByRun,
		postern: postern,
		target:  target{under: 100},
	},
}
