-- The short way for only plain acquires, or only plain releases, of locks that nobody else holds or
-- awaits.
--
-- Reply    the first of the acquires' consecutive tokens as text, or 0 if every release succeeded;
--          otherwise as batch.lua

-- Takes a free lock as exclusive, with as many as `wanted` tokens. Returns how many it got and the
-- first, or nil and the error if the server takes no writes.
local function seize(key, owner, ttl, wanted)
  local first = now_us()
  local last = redis.pcall('SET', KEYS[#KEYS], decimal(first + wanted - 1), 'GET')
  if type(last) == 'table' then
    return nil, last
  elseif last and last + 0 >= first then
    first, wanted = last + 1, 1
    redis.call('SET', KEYS[#KEYS], decimal(first))
  end
  redis.call('HSET', key, owner .. decimal(first), '1')
  expire_new(key, ttl)
  return wanted, first
end

-- There are two keys for each argument but the first only if all of those are owners.
local alike = #ARGV - 1
local uniform = order and #KEYS >= 2 * alike

if alike > 1 and uniform and releases then
  if redis.call('EXISTS', unpack(KEYS, alike + 1, 2 * alike)) == 0 then
    local gone
    for index = 1, alike do
      local reply = redis.pcall('HDEL', KEYS[index], ARGV[index + 1])
      if reply ~= 1 then
        if reply ~= 0 and not string.find(reply.err, 'WRONGTYPE', 1, true) then
          error(reply.err)
        end
        gone = gone or {}
        gone[index] = true
      end
    end
    if not gone then
      return 0
    end
    local replies = {}
    for index = 1, alike do
      replies[2 * index - 1], replies[2 * index] = gone[index] and 0 or 1, 0
    end
    return replies
  end
elseif uniform and not releases and (existing or 0) == 0 then
  local ttl = string.match(order, '^acquire (%d+)$') or string.match(order, '^acquire (%d+) exclusive 1 0 0 0$')
  for index = 2, alike do
    -- Requests for one lock are neighbours.
    ttl = KEYS[index] ~= KEYS[index - 1] and ttl
  end
  if ttl and redis.call('EXISTS', unpack(KEYS, 1, 2 * alike)) == 0 then
    local tokens, first = seize(KEYS[1], ARGV[2], ttl, alike)
    if tokens then
      if tokens < alike then
        redis.call('SET', KEYS[#KEYS], decimal(first + alike - 1))
      end
      for index = 2, alike do
        redis.call('HSET', KEYS[index], string.format('%s%d', ARGV[index + 1], first + index - 1), '1')
        expire_new(KEYS[index], ttl)
      end
      return decimal(first)
    end
  end
end
