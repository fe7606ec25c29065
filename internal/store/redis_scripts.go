package store

import (
	_ "embed"

	"github.com/redis/go-redis/v9"
)

var (
	//go:embed lua/prelude.lua
	prelude string
	//go:embed lua/shelf.lua
	onShelf string
	//go:embed lua/allow.lua
	allow string
)

// Each operation is one script, which Redis runs with nothing in between.
var (
	allowScript = redis.NewScript(prelude + allow)
	ageScript   = redis.NewScript(prelude + `return micros - since`)
	beatScript  = redis.NewScript(prelude + `redis.call('PUBLISH', ARGV[1], epoch) return 1`)

	getScript  = shelfScript(`return redis.call('HGET', values, args[1]) or ''`)
	listScript = shelfScript(`
		if args[1] then redis.call('PUBLISH', args[1], epoch) end
		return redis.call('HGETALL', values)`)
	putScript = shelfScript(`
		local entries = {}
		for i = 2, #args, 2 do entries[args[i]] = args[i + 1] end
		return put(entries, args[1])`)
	swapScript = shelfScript(`
		local id, old, value, ttl = unpack(args)
		if (redis.call('HGET', values, id) or '') ~= old then return 0 end
		if value ~= '' then return put({[id] = value}, ttl) end
		remove(id)
		return 1`)
	clearScript = shelfScript(`
		for _, id in ipairs(redis.call('HKEYS', values)) do announce(id, '') end
		return redis.call('UNLINK', values, expiries, stamp)`)
)

func shelfScript(body string) *redis.Script { return redis.NewScript(prelude + onShelf + body) }
