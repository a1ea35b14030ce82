-- Reads or writes a fenced register.
--
-- Keys     the register
-- Args     the token; for a write, the new value
-- Reply    the value before the call, or nil if the token is too low
--
-- A write must be no older than any read or write. A read must be no older than any write, so
-- readers that share a lock do not refuse each other.

local register, token, new_value = KEYS[1], ARGV[1], ARGV[2]
local value, highest, written = unpack(redis.call('HMGET', register, 'value', 'highest', 'written'))

if tonumber(token) < tonumber((new_value and highest) or written or 0) then
  redis.call('HINCRBY', register, 'refused', 1)
  return false
end

if new_value then
  redis.call('HSET', register, 'value', new_value, 'highest', token, 'written', token)
  redis.call('HINCRBY', register, 'writes', 1)
elseif tonumber(token) > tonumber(highest or 0) then
  redis.call('HSET', register, 'highest', token)
end
return value or '0'
