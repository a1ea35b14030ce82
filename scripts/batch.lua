-- Runs the requests in order. One that fails does not stop the others.
--
-- KEYS     each request's keys; last, the token counter, if a request needs it
-- ARGV[2…] four for each request: its name, its details, the owner, and a number
--          The details are words, of which the first is the lock's kind. For an acquire or a
--          release they may be empty: an exclusive lock, one token, and the owner's serial as place.
-- Reply    two values per request: its own, or -3 and the error

local function run(name, key, queue, details, owner, number)
  if details == '' then
    local place = string.match(owner, '(%d+):$')
    if name == 'acquire' then
      return acquire(key, queue, owner, number, 'exclusive', '1', place, place, '0')
    end
    return release(key, queue, owner, number, 'exclusive', place, '0')
  end
  local request = name == 'acquire' and acquire
    or name == 'renew' and renew
    or name == 'count' and count
    or name == 'join' and join
    or release
  return request(key, queue, owner, number, string.match(details, '^(%S+) ?(%d*) ?(%d*) ?(%d*) ?(%d*)$'))
end

local replies, next_key = {}, 1

for at = 2, #ARGV, 4 do
  local name = ARGV[at]
  local queue = (name == 'acquire' or name == 'release' or name == 'join') and KEYS[next_key + 1]
  local ok, status, value = pcall(run, name, KEYS[next_key], queue, ARGV[at + 1], ARGV[at + 2], ARGV[at + 3])
  if not ok then
    status, value = -3, type(status) == 'table' and status.err or tostring(status)
  end
  replies[#replies + 1] = status
  replies[#replies + 1] = value
  next_key = next_key + (queue and 2 or 1)
end

-- If this fails, so does the whole call, and no token that it gave out is used.
if unsaved then
  redis.call('SET', KEYS[#KEYS], string.format('%d', last_token))
end

if changed then
  for queue, lock in pairs(changed) do
    -- Notices are hints: the requests stand without them.
    pcall(wake, lock[1], queue, lock[2])
  end
end

return replies
