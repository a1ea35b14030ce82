-- Runs the requests in order. One that fails does not stop the others.
--
-- KEYS     each request's lock; then the queues of those that have one; then the token counter, if
--          a request needs it
-- ARGV     orders, each followed by the owners of one or more requests. An order is a request's
--          name and its arguments, with spaces between.
-- Reply    two values per request: its own, or -3 and the error
--
-- Two orders are short for an exclusive lock whose place in the queue is the owner's serial:
-- 'acquire <ttl>' for one token, and 'release plain', whose owners end in their tokens.

local requests = { acquire = acquire, join = join, count = count, renew = renew, release = release, unhold = release }

local function run(key, queue, owner, name, first, second, ...)
  if second ~= '' then
    return requests[name](key, queue, owner, first, second, ...)
  end
  local bare_owner, place = string.match(owner, '^(.*:(%d+):)%d*$')
  if name == 'acquire' then
    return acquire(key, queue, owner, first, 'exclusive', '1', place, place, '0')
  end
  return release(key, queue, bare_owner, 'exclusive', place, '0', 'nobody')
end

local last_queue = 0
for _, argument in ipairs(ARGV) do
  last_queue = last_queue + (string.find(argument, ' ', 1, true) and 0 or 1)
end

local replies, words, has_queue = {}, nil, nil
for _, argument in ipairs(ARGV) do
  if string.find(argument, ' ', 1, true) then
    words = { string.match(argument, '^(%S+) (%S+) ?(%S*) ?(%S*) ?(%S*) ?(%S*) ?(%S*)$') }
    has_queue = words[1] == 'acquire' or words[1] == 'release' or words[1] == 'join'
  else
    last_queue = last_queue + (has_queue and 1 or 0)
    local key, queue = KEYS[#replies / 2 + 1], has_queue and KEYS[last_queue]
    local ok, status, value = pcall(run, key, queue, argument, unpack(words))
    if not ok then
      status, value = failed(status)
    end
    replies[#replies + 1] = status
    replies[#replies + 1] = value
  end
end

save_counter()

if changed then
  for queue, key in pairs(changed) do
    -- Notices are hints: the requests stand without them.
    pcall(wake, key, queue)
  end
end

return replies
