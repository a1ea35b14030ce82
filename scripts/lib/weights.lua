-- Taking k permits at once. The owner then has '*<k>' after its serial.
--
-- Every client counts one permit for each lease in a group, and one for each entry in a queue. So
-- beside its own lease or entry, such an owner has k - 1 further ones:
--   'permit <i> <owner>'                  for i from 2 to k, when its lease ends
--   '<client> <zeros><entry id> <kind>'   with 1 to k - 1 zeros, when it arrived

local function weight_of(owner)
  return tonumber(string.match(owner, ':%d+%*(%d+)[^:]*:$') or 1)
end

local function set_further_permits(key, owner, ends)
  for index = 2, weight_of(owner) do
    redis.call('ZADD', key, 'GT', ends, 'permit ' .. index .. ' ' .. owner)
  end
end

local function remove_further_permits(key, owner)
  for index = 2, weight_of(owner) do
    redis.call('ZREM', key, 'permit ' .. index .. ' ' .. owner)
  end
end

local function further_entry(entry, index)
  return (string.gsub(entry, ' ', ' ' .. string.rep('0', index - 1), 1))
end

local function is_further_entry(entry)
  return string.find(entry, ' 0', 1, true)
end

local function add_further_entries(queue, entry, owner)
  local arrival
  for index = 2, weight_of(owner) do
    arrival = arrival or redis.call('ZSCORE', queue, entry)
    redis.call('ZADD', queue, arrival, further_entry(entry, index))
  end
end

local function remove_further_entries(queue, entry, owner)
  for index = 2, weight_of(owner) do
    redis.call('ZREM', queue, further_entry(entry, index))
  end
end
