-- The entry point that makes a token counter, in two steps. Between them the caller looks for a flush.
-- A new counter holds '0' and the time. A client that keeps no grace reads that as a number.
--
-- Keys     counter
-- Args     none, to make it; or the value that it had then, to open it
-- Reply    its value if it is new, or nil
-- Uses     lib/common.lua: now_us decimal

local key = KEYS[1]
local value = redis.call('GET', key)
if value == ARGV[1] then
  value = string.sub(value, 2)
  redis.call('SET', key, value)
elseif not value and not ARGV[1] then
  value = '0' .. decimal(now_us())
  redis.call('SET', key, value)
end
return value and string.match(value, '^0%d.*') or false
