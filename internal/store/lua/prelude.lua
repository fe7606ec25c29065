-- Runs before every script. KEYS[1] is the record of the current epoch.

local function field(info, name)
  local _, last = string.find(info, '\n' .. name .. ':', 1, true)
  return string.match(info, '^[^\r]*', last + 1)
end

-- Lua would write a large number with an exponent.
local function digits(n) return string.format('%.0f', n) end

local replication, memory = redis.call('INFO', 'replication'), redis.call('INFO', 'memory')
if field(replication, 'role') ~= 'master' then
  return redis.error_reply('READONLY a replica may be stale')
end
if field(memory, 'maxmemory') ~= '0' and field(memory, 'maxmemory_policy') ~= 'noeviction' then
  return redis.error_reply('MAYEVICT an evicted entry would look unused')
end

-- Redis's clock is the one that all replicas share.
local clock = redis.call('TIME')
local micros = clock[1] * 1e6 + clock[2]
local now = math.floor(micros / 1000)

-- An epoch is a stretch in which Redis lost no write. A restart, a promotion or an eviction changes
-- the history, and a flush removes the record.
local history = field(redis.call('INFO', 'server'), 'run_id') .. field(replication, 'master_replid') ..
  field(redis.call('INFO', 'stats'), 'evicted_keys')
local recorded, since = unpack(redis.call('HMGET', KEYS[1], 'history', 'since'))
if recorded ~= history then
  since = digits(micros)
  redis.call('HSET', KEYS[1], 'history', history, 'since', since)
end
local epoch = history .. '@' .. since
