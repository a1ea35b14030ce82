-- The entry point that counts a member of a latch, once however often it runs. A latch is a hash:
--   'count'           how many members open it
--   'member <name>'   1, for each that has been counted
--
-- Keys     the latch
-- Args     the count; the member; ttl in ms; the channel and the message that tell of its opening
-- Reply    the stored count, and the members so far. With another count than the caller's, nothing
--          has changed.
-- Uses     lib/common.lua: expire_new

local key, count, member, ttl, channel, message = KEYS[1], unpack(ARGV)

local stored = redis.call('HGET', key, 'count')
if not stored then
  redis.call('HSET', key, 'count', count)
elseif stored ~= count then
  return { stored, redis.call('HLEN', key) - 1 }
end

local members = redis.call('HLEN', key) - 1
-- An open latch takes no more members, so it can't grow.
if members < tonumber(count) then
  members = members + redis.call('HSET', key, 'member ' .. member, '1')
  if members == tonumber(count) then
    -- A user without channels still counts; the waiters poll.
    redis.pcall('PUBLISH', channel, message)
  end
end
expire_new(key, ttl)
return { count, members }
