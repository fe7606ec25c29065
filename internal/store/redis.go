package store

import (
	"context"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// prefix carries the version of the layout of keys and messages.
const prefix = "postern:v1:"

// Redis is the Store that replicas share. It refuses to work on a server that is a replica or that may evict.
type Redis struct{ client *redis.Client }

// run gives a script the epoch's key, and then keys.
func (r *Redis) run(ctx context.Context, script *redis.Script, keys []string, args ...any) *redis.Cmd {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	cmd := script.Run(ctx, r.client, append([]string{prefix + "epoch"}, keys...), args...)
	if err := cmd.Err(); err != nil {
		cmd.SetErr(explain(err))
	}
	return cmd
}

func (r *Redis) runOn(ctx context.Context, shelf Shelf, script *redis.Script, args ...any) *redis.Cmd {
	space, name := shelf.Space, shelf.name()
	keys := []string{prefix + "values:" + name, prefix + "expiries:" + name, prefix + "stamp:" + name}
	return r.run(ctx, script, keys, append([]any{r.channel(shelf), space.Fragile, space.PerOwner, space.Evicts}, args...)...)
}

func (s Shelf) name() string { return s.Space.Name + ":" + s.Owner }

// channel names the database, since all of a server's databases share their channels.
func (r *Redis) channel(shelf Shelf) string {
	return prefix + "changes:" + strconv.Itoa(r.client.Options().DB) + ":" + shelf.name()
}

// Get implements Store.
func (r *Redis) Get(ctx context.Context, shelf Shelf, id string) ([]byte, error) {
	value, err := r.runOn(ctx, shelf, getScript, id).Text()
	return valueOf(value), err
}

// valueOf reads a script's value, in which empty stands for no entry.
func valueOf(text string) []byte {
	if text == "" {
		return nil
	}
	return []byte(text)
}

// List implements Store.
func (r *Redis) List(ctx context.Context, shelf Shelf) (Entries, error) {
	return entriesOf(r.runOn(ctx, shelf, listScript))
}

func entriesOf(cmd *redis.Cmd) (Entries, error) {
	pairs, err := cmd.StringSlice()
	if err != nil {
		return nil, err
	}
	all := make(Entries, len(pairs)/2)
	for i := 1; i < len(pairs); i += 2 {
		all[pairs[i-1]] = []byte(pairs[i])
	}
	return all, nil
}

// Put implements Store.
func (r *Redis) Put(ctx context.Context, shelf Shelf, entries Entries, ttl time.Duration) error {
	args := []any{ttl.Milliseconds()}
	for id, value := range entries {
		args = append(args, id, value)
	}
	return r.runOn(ctx, shelf, putScript, args...).Err()
}

// Swap implements Store.
func (r *Redis) Swap(ctx context.Context, shelf Shelf, id string, old, value []byte, ttl time.Duration) (bool, error) {
	return r.runOn(ctx, shelf, swapScript, id, old, value, ttl.Milliseconds()).Bool()
}

// Clear implements Store.
func (r *Redis) Clear(ctx context.Context, shelf Shelf) error {
	return r.runOn(ctx, shelf, clearScript).Err()
}

// Allow implements Store.
func (r *Redis) Allow(ctx context.Context, rates ...Rate) (time.Duration, error) {
	var keys []string
	var args []any
	for _, rate := range rates {
		keys = append(keys, prefix+"rate:"+rate.Key)
		args = append(args, rate.cost().Microseconds(), rate.Period.Microseconds())
	}
	wait, err := r.run(ctx, allowScript, keys, args...).Int64()
	return time.Duration(wait) * time.Microsecond, err
}

// Since implements Store. It is the first use by any replica since Redis last may have lost a write,
// by this machine's clock, and errs late by up to a round trip.
func (r *Redis) Since(ctx context.Context) (time.Time, error) {
	age, err := r.run(ctx, ageScript, nil).Int64()
	return time.Now().Add(-time.Duration(age) * time.Microsecond), err
}
