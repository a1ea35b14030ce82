-- Caches a new packet, and tells the outbox.
-- KEYS: packet, outbox. ARGV: id, seconds to live, amount, each share. Reply: 1, or 0 if it exists.
if redis.call('EXISTS', KEYS[1]) == 1 then
  return 0
end
local shares = #ARGV - 3 ---@type integer
redis.call('XADD', KEYS[2], '*', 'format', 1, 'sent', ARGV[1], 'amount', ARGV[3],
  'shares', table.concat(ARGV, ',', 4))
redis.call('HSET', KEYS[1], 'amount', ARGV[3], 'shares', shares, 'taken', 0)
redis.call('EXPIRE', KEYS[1], ARGV[2])
for position = 1, shares do
  redis.call('HSET', KEYS[1], 'share:' .. position, ARGV[position + 3])
end
return 1
