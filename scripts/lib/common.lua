-- The clock, numbers, errors and new keys.

-- The server's clock in microseconds, read on first use.
local clock

local function now_us()
  if not clock then
    local time = redis.call('TIME')
    clock = time[1] * 1000000 + time[2]
  end
  return clock
end

local function now_ms()
  return math.floor(now_us() / 1000)
end

-- Exact, unlike `..`. No number is left to redis.call, which in Redis 7.2.0 to 7.2.4 writes a round
-- one as 1e+8.
local function decimal(number)
  return string.format('%d', number)
end

-- The reply for a request that raised `failure`.
local function failed(failure)
  return -3, type(failure) == 'table' and failure.err or tostring(failure)
end

-- Takes the reply of a redis.pcall. A key of another type is somebody else's, not an error.
local function unless_foreign(reply)
  if type(reply) == 'table' and reply.err then
    if string.find(reply.err, 'WRONGTYPE', 1, true) then
      return false
    end
    -- Redis 6.2 cannot report a table that nobody catches.
    error(reply.err, 0)
  end
  return reply
end

-- Gives a key that was just created its expiry. Scripts don't roll back, so a refusal removes it.
local function expire_new(key, ttl)
  local reply = redis.pcall('PEXPIRE', key, ttl)
  if reply ~= 1 then
    redis.call('DEL', key)
    error(reply.err, 0)
  end
end

-- Stores an exclusive lock at a free key.
local function add_exclusive(key, owner, token, ttl)
  redis.call('HSET', key, string.format('%s%d', owner, token), '1')
  expire_new(key, ttl)
end
