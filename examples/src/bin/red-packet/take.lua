-- Gives a user the next share and tells the outbox, unless a later holder of their lock has looked.
-- KEYS: packet, outbox. ARGV: id, user, token or 0.
-- Reply: 'share' and its cents; or 'expired', 'fenced' or 'empty', and 0.
local user, token = ARGV[2], tonumber(ARGV[3]) ---@type string, number
local packet = redis.call('HMGET', KEYS[1], 'shares', 'taken', 'fence:' .. user) ---@type string[]
if not packet[1] then
  return { 'expired', 0 }
end
if token ~= 0 and token < tonumber(packet[3] or 0) then
  return { 'fenced', 0 }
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
