-- Reads what a user has claimed, and records the fencing token of the lock's holder.
-- KEYS: packet. ARGV: user, token or 0.
-- Reply: shares left, the user's cents or nil; nil with no packet.
local fence = 'fence:' .. ARGV[1]
---@type string[]
local packet = redis.call('HMGET', KEYS[1], 'shares', 'taken', 'claim:' .. ARGV[1], fence)
if not packet[1] then
  return nil
end
if tonumber(ARGV[2]) > tonumber(packet[4] or 0) then
  redis.call('HSET', KEYS[1], fence, ARGV[2])
end
return { packet[1] - packet[2], packet[3] }
