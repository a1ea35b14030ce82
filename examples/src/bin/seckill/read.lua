-- Reads the stock, and records the reader's hold. Recording it only on writes would let a late
-- write land between the next holder's read and its write.
-- KEYS: sale, buyers. ARGV: token or 0, the hold's id, user if any.
-- Reply: 1 if admitted or 0 if fenced, stock, left, milliseconds until the opening, the user's item
-- or nil; nil with no sale.
local token, id, user = tonumber(ARGV[1]), ARGV[2], ARGV[3] ---@type number, string, string?
---@type string[]
local sale = redis.call('HMGET', KEYS[1], 'stock', 'left', 'opens_at', 'fence', 'holder')
if not sale[1] then
  return nil
end
local fence, holder = tonumber(sale[4]), sale[5]
local admitted = token == 0 or fence < token or (fence == token and holder == id)
if fence < token then
  redis.call('HSET', KEYS[1], 'fence', ARGV[1], 'holder', id)
end
local time = redis.call('TIME') ---@type string[]
local opens_in = math.max(0, sale[3] - time[1] * 1000 - math.floor(time[2] / 1000))
local bought = user and redis.call('HGET', KEYS[2], user) or false
return { admitted and 1 or 0, sale[1], sale[2], opens_in, bought }
