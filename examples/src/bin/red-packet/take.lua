-- Gives a user the next share and tells the outbox, unless the packet has admitted another hold of
-- their lock in this one's place.
-- KEYS: packet, outbox. ARGV: the packet's id, user, token or 0, the hold's id.
-- Reply: 'share' and its cents; or 'expired', 'fenced' or 'empty', and 0.
local user, token = ARGV[2], tonumber(ARGV[3]) ---@type string, number
local fence_field, holder_field = 'fence:' .. user, 'holder:' .. ARGV[4]
---@type string[]
local packet = redis.call('HMGET', KEYS[1], 'shares', 'taken', fence_field, holder_field)
if not packet[1] then
  return { 'expired', 0 }
end
local fence, is_holder = tonumber(packet[3] or 0), packet[4] == ARGV[3]
local admitted = token == 0 or fence < token or (fence == token and is_holder)
if not admitted then
  return { 'fenced', 0 }
end
if fence < token then
  redis.call('HSET', KEYS[1], fence_field, ARGV[3], holder_field, ARGV[3])
end
local position = packet[2] + 1
if position > tonumber(packet[1]) then
  return { 'empty', 0 }
end
local cents = redis.call('HGET', KEYS[1], 'share:' .. position) ---@type string
redis.call('XADD', KEYS[2], '*', 'format', 1, 'claimed', ARGV[1], 'position', position,
  'user', user, 'cents', cents)
redis.call('HSET', KEYS[1], 'taken', position, 'owner:' .. position, user, 'claim:' .. user, cents)
return { 'share', cents }
