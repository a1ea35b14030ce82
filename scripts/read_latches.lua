-- The entry point that reads latches. count_down.lua describes them.
--
-- Keys     the latches
-- Reply    for each, nil if nobody has been counted, or else its count and the members so far

local replies = {}
for index, key in ipairs(KEYS) do
  local count = redis.call('HGET', key, 'count')
  replies[index] = count and { count, redis.call('HLEN', key) - 1 }
end
return replies
