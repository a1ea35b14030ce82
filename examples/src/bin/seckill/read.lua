-- Reads the stock, and records the reader's fencing token. Recording it only on writes would let
-- a late write land between the next holder's read and its write.
-- KEYS: sale, buyers. ARGV: token or 0, user if any.
-- Reply: stock, left, milliseconds until the opening, the user's item or nil; nil with no sale.
local sale = redis.call('HMGET', KEYS[1], 'stock', 'left', 'opens_at', 'fence') ---@type string[]
if not sale[1] then
  return nil
end
if tonumber(ARGV[1]) > tonumber(sale[4]) then
  redis.call('HSET', KEYS[1], 'fence', ARGV[1])
end
local time = redis.call('TIME') ---@type string[]
local opens_in = math.max(0, sale[3] - time[1] * 1000 - math.floor(time[2] / 1000))
return { sale[1], sale[2], opens_in, ARGV[2] and redis.call('HGET', KEYS[2], ARGV[2]) or false }
