-- Replies with the type, the time left and the value of each key.

local read = {
  none = { 'GET' }, string = { 'GET' }, hash = { 'HGETALL' }, zset = { 'ZRANGE', '0', '-1', 'WITHSCORES' },
}
local dump = {}
for index, key in ipairs(KEYS) do
  local stored = redis.call('TYPE', key).ok
  dump[index] = { key, stored, redis.call('PTTL', key), redis.call(read[stored][1], key, unpack(read[stored], 2)) }
end
return dump
