-- Frees a lock from the holders that inspect.lua showed. A lock taken since then is left alone, so
-- running twice does no harm.
--
-- KEYS     lock, queue
-- ARGV     the holder, as inspect.lua gave it; who else is told; the client
-- Reply    1 if it removed the lock, else 0

local key, queue, holder = KEYS[1], KEYS[2], ARGV[1]
local kind = look(key)

local seen = false
if kind == 'exclusive' then
  seen = redis.call('HEXISTS', key, holder) == 1 or redis.call('HEXISTS', key, 'kept ' .. holder) == 1
elseif kind and kind ~= 'foreign' then
  -- Hold counts are stored above -2^32, and tokens below.
  local token = string.match(holder, '%d+$') or 0
  seen = redis.call('ZCOUNT', key, -token, -2 ^ 32) > 0
end
if not seen then
  return 0
end

redis.call('UNLINK', key)
wake_others(key, ARGV[2])
pcall(wake, key, queue, true)
return 1
