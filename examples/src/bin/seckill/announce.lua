-- Creates the sale if it doesn't exist.
-- KEYS: sale. ARGV: stock, milliseconds until it opens. Reply: the stored sale's stock.
if redis.call('EXISTS', KEYS[1]) == 0 then
  local time = redis.call('TIME') ---@type string[]
  local opens_at = time[1] * 1000 + math.floor(time[2] / 1000) + ARGV[2]
  redis.call('HSET', KEYS[1], 'stock', ARGV[1], 'left', ARGV[1], 'opens_at', opens_at, 'fence', 0)
end
return redis.call('HGET', KEYS[1], 'stock')
