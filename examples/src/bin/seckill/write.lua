-- Stores an order and the new stock, unless the sale has admitted another hold in this one's place.
-- KEYS: sale, buyers, orders. ARGV: token or 0, the hold's id, user, item, stock left.
-- Reply: 1 if stored, 0 if fenced, nil with no sale.
local token, id = tonumber(ARGV[1]), ARGV[2] ---@type number, string
local user, item, left = ARGV[3], ARGV[4], ARGV[5]
local sale = redis.call('HMGET', KEYS[1], 'fence', 'holder') ---@type string[]
if not sale[1] then
  return nil
end
local fence, holder = tonumber(sale[1]), sale[2]
local admitted = token == 0 or fence < token or (fence == token and holder == id)
if not admitted then
  return 0
end
if fence < token then
  redis.call('HSET', KEYS[1], 'fence', ARGV[1], 'holder', id)
end
local time = redis.call('TIME') ---@type string[]
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('HSET', KEYS[1], 'left', left)
redis.call('HSET', KEYS[2], user, item)
redis.call('RPUSH', KEYS[3], string.format('{"user":%s,"item":%s,"at_ms":%d}', user, item, now))
return 1
