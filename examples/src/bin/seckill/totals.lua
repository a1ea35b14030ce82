-- Reads the sale's totals at one moment.
-- KEYS: sale, buyers, orders. Reply: stock, left, opening time, number of orders; nil with no sale.
local sale = redis.call('HMGET', KEYS[1], 'stock', 'left', 'opens_at') ---@type string[]
if not sale[1] then
  return nil
end
return { sale[1], sale[2], sale[3], redis.call('LLEN', KEYS[3]) }
