-- The short way for only plain acquires, or only plain releases, of locks that nobody else holds or
-- awaits.
--
-- Reply    the first of the acquires' consecutive tokens as text, or 0 if every release succeeded;
--          otherwise as batch.lua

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
    local ok, _, first = pcall(take_tokens, alike, alike, true)
    save_counter()
    if ok then
      for index = 1, alike do
        redis.call('HSET', KEYS[index], string.format('%s%d', ARGV[index + 1], first + (index - 1)), '1')
        expire_new(KEYS[index], ttl)
      end
      return decimal(first)
    end
  end
end
