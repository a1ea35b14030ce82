-- Runs the requests in order. One that fails does not stop the others.
--
-- KEYS     the token counter, if a request needs it; then each request's keys
-- ARGV[4]  how many KEYS precede the requests' own: 0 or 1
-- ARGV[5…] for each request: its name, the lock's kind, the owner's serial, then its own arguments
-- Reply    two values per request: its own, or -3 and the error

local replies, next_key, next_arg = {}, ARGV[4] + 1, 5

while ARGV[next_arg] do
  local name = ARGV[next_arg]
  local run, keys, args
  if name == 'acquire' then
    run, keys, args = acquire, 2, 5
  elseif name == 'release' then
    run, keys, args = release, 2, 2
  elseif name == 'renew' then
    run, keys, args = renew, 1, 3
  elseif name == 'count' then
    run, keys, args = count, 1, 2
  elseif name == 'join' then
    run, keys, args = join, 2, 2
  elseif name == 'unhold' then
    run, keys, args = release, 1, 2
  end

  local ok, status, value = pcall(
    run,
    KEYS[next_key],
    keys == 2 and KEYS[next_key + 1],
    ARGV[next_arg + 1],
    CLIENT .. ':' .. ARGV[next_arg + 2] .. ':',
    unpack(ARGV, next_arg + 3, next_arg + 2 + args)
  )
  if not ok then
    status, value = -3, type(status) == 'table' and status.err or tostring(status)
  end
  replies[#replies + 1] = status
  replies[#replies + 1] = value
  next_key, next_arg = next_key + keys, next_arg + 3 + args
end

-- If this fails, so does the whole call, and no token that it gave out is used.
if unsaved then
  redis.call('SET', KEYS[1], string.format('%d', last_token))
end

if changed then
  for queue, lock in pairs(changed) do
    -- Notices are hints: the requests stand without them.
    pcall(wake, lock[1], queue, lock[2])
  end
end

return replies
