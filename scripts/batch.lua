-- The entry point for all that a client does with its locks: runs the requests in order. One that
-- fails does not stop the others, but in a call with the tag 'chain', all that follow a refusal are
-- refused untried. lib.rs lists the files that Redis gets with this one.
--
-- Keys     each request's lock, and its queue if it uses one; then the counter, if a request uses it
-- Args     a tag; then headers, each followed by the owners of one or more requests. A header is an
--          operation's name and its arguments, with spaces between. Until the first header, the
--          operation is the tag's, or else plain-release.
-- Reply    two values per request: the operation's, or -3 and the error
-- Uses     fast/tags.lua: tag
--          lib/common.lua: failed
--          lib/queue.lua: CLIENT
--          lib/push.lua: push_grant
--          lib/waiters.lua: wake
--          lib/call.lua: save_counter to_wake
--          ops/acquire.lua: acquire plain_acquire
--          ops/join.lua: join
--          ops/count.lua: count
--          ops/renew.lua: renew
--          ops/release.lua: release plain_release
--          ops/resume.lua: resume
--          ops/downgrade.lua: downgrade

local operations = {
  acquire = acquire, ['plain-acquire'] = plain_acquire, join = join, count = count, renew = renew,
  release = release, ['plain-release'] = plain_release, ['release-without-queue'] = release,
  resume = resume, downgrade = downgrade, ['downgrade-without-queue'] = downgrade,
}

local header, start = { 'plain-release' }, 2
if tag == 'single acquire' or tag == 'batch acquire' then
  header, start = { 'plain-acquire', ARGV[2], '1', ARGV[3] }, 4
elseif tag == 'single try' or tag == 'batch try' then
  header, start = { 'acquire', ARGV[2], 'exclusive', '1', '0', '0', '0' }, 3
end

local replies, last_key, stopped = {}, 0, false
for index = start, #ARGV do
  local argument = ARGV[index]
  if string.find(argument, CLIENT, 1, true) then
    local name = header[1]
    local has_queue = name ~= 'renew' and name ~= 'count' and not string.find(name, 'without', 1, true)
    local key, queue = KEYS[last_key + 1], has_queue and KEYS[last_key + 2]
    last_key = last_key + (has_queue and 2 or 1)
    local ok, status, value = true, 0, 0
    if not stopped then
      ok, status, value = pcall(operations[name], key, queue, argument, unpack(header, 2))
    end
    if not ok then
      status, value = failed(status)
    end
    stopped = tag == 'chain' and status < 1
    replies[#replies + 1] = status
    replies[#replies + 1] = value
  else
    header = { string.match(argument, '^(%S+) ?(%S*) ?(%S*) ?(%S*) ?(%S*) ?(%S*) ?(%S*)$') }
  end
end

-- If this fails, so does the whole call, and no token that it gave out is used.
save_counter()

local has_counter = #KEYS > last_key
for queue, key in pairs(to_wake) do
  -- The requests stand without it: waiters also poll.
  pcall(wake, key, queue, has_counter and push_grant)
end

return replies
