-- The short way through batch.lua, for the commonest batches: only plain acquires, or only plain
-- releases, of locks that nobody else holds or awaits. It stands first, so that such a call does not
-- pay for defining everything else. For any other batch it changes nothing.
--
-- Reply    if every request succeeded, the first of the acquires' consecutive tokens, or 0;
--          otherwise as batch.lua

-- There are two keys for each argument but the first only if all of those are owners.
local order, alike = ARGV[1], #ARGV - 1
local uniform = order and #KEYS >= 2 * alike

if uniform and order == 'release plain' then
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
elseif uniform then
  local ttl = string.match(order, '^acquire (%d+)$') or string.match(order, '^acquire (%d+) exclusive 1 0 0 0$')
  for index = 2, alike do
    -- Requests for one lock are neighbours.
    ttl = KEYS[index] ~= KEYS[index - 1] and ttl
  end
  if ttl and redis.call('EXISTS', unpack(KEYS, 1, 2 * alike)) == 0 then
    local time = redis.call('TIME')
    local first = time[1] * 1000000 + time[2]
    -- Formatting a number costs as much as a command.
    local digits = alike == 1 and #time[2] == 6 and time[1] .. time[2] or string.format('%d', first + alike - 1)
    local last = redis.pcall('SET', KEYS[#KEYS], digits, 'GET')
    -- An error means that the server is full or a replica, which the long way reports.
    if type(last) ~= 'table' then
      if last and last + 0 >= first then
        first, digits = last + 1, string.format('%d', last + alike)
        redis.call('SET', KEYS[#KEYS], digits)
      end
      for index = 1, alike do
        local token = index == alike and digits or string.format('%d', first + index - 1)
        redis.call('HSET', KEYS[index], ARGV[index + 1] .. token, '1')
        local reply = redis.pcall('PEXPIRE', KEYS[index], ttl)
        if reply ~= 1 then
          redis.call('DEL', KEYS[index])
          error(reply.err)
        end
      end
      return first
    end
  end
end
