package store

import (
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// A watch sends itself a message each beatEvery, so silence means that changes are not arriving.
const (
	beatEvery  = 200 * time.Millisecond
	maxSilence = 900 * time.Millisecond
)

// Watch implements Store.
func (r *Redis) Watch(ctx context.Context, shelf Shelf, w Watcher) {
	for first := true; ; first = false {
		began := r.follow(ctx, shelf, w)
		if ctx.Err() != nil {
			return
		}
		if began || first {
			w.Lost()
		}
		if !pause(ctx) {
			return
		}
	}
}

func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(beatEvery):
		return true
	}
}

// follow lasts until the first gap, and reports whether it got as far as Reset.
func (r *Redis) follow(ctx context.Context, shelf Shelf, w Watcher) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	own := prefix + "beat:" + rand.Text()
	sub := r.client.Subscribe(ctx, r.channel(shelf), own)
	context.AfterFunc(ctx, func() { _ = sub.Close() })
	all, epoch, ok := r.snapshot(ctx, sub, shelf, own)
	if !ok {
		return false
	}
	w.Reset(all)

	go func() {
		defer cancel()
		for pause(ctx) {
			if r.run(ctx, beatScript, nil, own).Err() != nil {
				return
			}
		}
	}()
	for {
		m := receive(ctx, sub)
		switch {
		case m == nil || m.Channel == own && m.Payload != epoch:
			return true
		case m.Channel != own:
			c, ok := parseChange(m.Payload)
			if !ok {
				return true
			}
			w.Change(c.id, c.value)
		}
	}
}

// snapshot lists the shelf, and passes over the changes that the list already includes.
func (r *Redis) snapshot(ctx context.Context, sub *redis.PubSub, shelf Shelf, own string) (all Entries, epoch string, ok bool) {
	for range 2 { // each channel's confirmation
		if _, err := sub.ReceiveTimeout(ctx, maxSilence); err != nil {
			return nil, "", false
		}
	}
	all, err := entriesOf(r.runOn(ctx, shelf, listScript, own))
	if err != nil {
		return nil, "", false
	}
	for m := receive(ctx, sub); m != nil; m = receive(ctx, sub) {
		if m.Channel == own {
			return all, m.Payload, true
		}
	}
	return nil, "", false
}

// receive returns nil for a gap. The client would subscribe again by itself, and hide that there was one.
func receive(ctx context.Context, sub *redis.PubSub) *redis.Message {
	received, _ := sub.ReceiveTimeout(ctx, maxSilence)
	m, _ := received.(*redis.Message)
	return m
}

// parseChange reads the length of an id, a colon, the id and its value.
func parseChange(payload string) (change, bool) {
	length, rest, _ := strings.Cut(payload, ":")
	n, err := strconv.Atoi(length)
	if err != nil || n < 0 || n > len(rest) {
		return change{}, false
	}
	return change{rest[:n], valueOf(rest[n:])}, true
}
