-- Runs before every script on a shelf, and leaves only live entries in it.

local values, expiries, stamp = KEYS[2], KEYS[3], KEYS[4]
local channel, fragile, capacity, evicts = ARGV[1], ARGV[2] == '1', tonumber(ARGV[3]), ARGV[4] == '1'
local args = {}
for i = 5, #ARGV do args[i - 4] = ARGV[i] end

local function drop(id)
  redis.call('HDEL', values, id)
  redis.call('ZREM', expiries, id)
end

if fragile and redis.call('GET', stamp) ~= epoch then
  redis.call('UNLINK', values, expiries, stamp)
end
for _, id in ipairs(redis.call('ZRANGEBYSCORE', expiries, '-inf', digits(now))) do drop(id) end

local watched
local function announce(id, value)
  if watched == nil then watched = redis.call('PUBSUB', 'NUMSUB', channel)[2] > 0 end
  if watched then redis.call('PUBLISH', channel, #id .. ':' .. id .. value) end
end

local function remove(id)
  drop(id)
  announce(id, '')
end

local function makeRoom(entries)
  local count, excess = 0, redis.call('ZCARD', expiries) - capacity
  for id in pairs(entries) do
    count, excess = count + 1, excess + 1 - redis.call('HEXISTS', values, id)
  end
  if excess <= 0 then return true end
  if not evicts or count > capacity then return false end
  for _, id in ipairs(redis.call('ZRANGE', expiries, 0, excess + count)) do
    if excess > 0 and not entries[id] then
      remove(id)
      excess = excess - 1
    end
  end
  return true
end

local function put(entries, ttl)
  if not makeRoom(entries) then return redis.error_reply('SHELFFULL no room') end
  for id, value in pairs(entries) do
    redis.call('HSET', values, id, value)
    redis.call('ZADD', expiries, digits(now + ttl), id)
    announce(id, value)
  end
  -- A shelf that nobody visits again goes with its last entry.
  local last = redis.call('ZRANGE', expiries, -1, -1, 'WITHSCORES')[2]
  if last then
    if fragile then redis.call('SET', stamp, epoch) end
    for _, key in ipairs({values, expiries, stamp}) do redis.call('PEXPIREAT', key, digits(last)) end
  end
  return 1
end
