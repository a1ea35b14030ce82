-- Stores an order and the new stock, unless a later holder of the lock has read the stock.
-- KEYS: sale, buyers, orders. ARGV: token or 0, user, item, stock left.
-- Reply: 1 if stored, 0 if fenced, nil with no sale.
local token = tonumber(ARGV[1]) ---@type number
local fence = tonumber(redis.call('HGET', KEYS[1], 'fence')) ---@type number?
if not fence then
  return nil
end
if token ~= 0 and token < fence then
  return 0
end
local time = redis.call('TIME') ---@type string[]
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('HSET', KEYS[1], 'left', ARGV[4])
redis.call('HSET', KEYS[2], ARGV[2], ARGV[3])
local order = string.format('{"user":%s,"item":%s,"at_ms":%d}', ARGV[2], ARGV[3], now)
redis.call('RPUSH', KEYS[3], order)
return 1
