-- Reads what a user has claimed, and records the hold of their lock.
-- KEYS: packet. ARGV: user, token or 0, the hold's id.
-- Reply: 1 if admitted or 0 if fenced, shares left, the user's cents or nil; nil with no packet.
local user, token = ARGV[1], tonumber(ARGV[2]) ---@type string, number
local fence_field, holder_field = 'fence:' .. user, 'holder:' .. ARGV[3]
---@type string[]
local packet = redis.call('HMGET', KEYS[1], 'shares', 'taken', 'claim:' .. user, fence_field,
  holder_field)
if not packet[1] then
  return nil
end
local fence, is_holder = tonumber(packet[4] or 0), packet[5] == ARGV[2]
local admitted = token == 0 or fence < token or (fence == token and is_holder)
if fence < token then
  redis.call('HSET', KEYS[1], fence_field, ARGV[2], holder_field, ARGV[2])
end
return { admitted and 1 or 0, packet[1] - packet[2], packet[3] }
