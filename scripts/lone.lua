-- The short way for one plain acquire or release of a lock that nobody else holds or awaits.
--
-- A short way gives the result that batch.lua would, or changes nothing and leaves the call to it.
-- They stand first, so that the commonest calls do not pay for defining everything else. This one
-- also avoids functions, patterns and numbers, each of which costs about as much as a command.
--
-- Reply    the token as text, or 0 for a release

local order = ARGV[1]
local releases = order == 'release plain'
-- For a lone acquire, how many of its lock and its queue exist.
local existing

if #ARGV == 2 and releases then
  if redis.call('EXISTS', KEYS[2]) == 0 and redis.pcall('HDEL', KEYS[1], ARGV[2]) == 1 then
    return 0
  end
-- Only an acquire has three keys, and only 'acquire <ttl>' is this short.
elseif #ARGV == 2 and #KEYS == 3 and #order < 20 then
  local key, counter = KEYS[1], KEYS[3]
  existing = redis.call('EXISTS', key, KEYS[2])
  if existing == 0 then
    local time = redis.call('TIME')
    local token = time[1] .. (#time[2] == 6 and time[2] or string.sub('00000' .. time[2], -6))
    local last = redis.pcall('SET', counter, token, 'GET')
    if not last or (#last == #token and last < token and string.find(last, '^%d+$')) then
      redis.call('HSET', key, ARGV[2] .. token, '1')
      local reply = redis.pcall('PEXPIRE', key, string.sub(order, 9))
      if reply ~= 1 then
        redis.call('DEL', key)
        error(reply.err, 0)
      end
      return token
    elseif type(last) == 'string' then
      redis.call('SET', counter, last)
    end
  end
end
