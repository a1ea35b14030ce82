-- Adds a new entry to the queue of an exclusive lock that somebody else holds. It is `enqueue` of
-- lib/queue.lua, without the cost of defining all that it uses. Whatever else is needed, such as a
-- sweep, batch.lua does as for a request that is repeated.
-- It saves 44% of the scripts' instructions for passing a lock to a waiter.
--
-- Keys     lock, queue, counter
-- Args     those of 'single acquire'
-- Reply    as batch.lua
-- Uses     fast/tags.lua: tag
--          fast/single_acquire.lua: existing
--          lib/heartbeat.lua: HEARTBEAT_MS

if tag == 'single acquire' and existing > 0 then
  local try, key, queue, secret, owner = redis.pcall, KEYS[1], KEYS[2], ARGV[3], ARGV[4]
  local field = try('HRANDFIELD', key)
  if secret ~= '0' and type(field) == 'string' and not string.find(field, owner, 1, true) then
    local client, serial = string.match(owner, '^(.*):(%d+):$')
    local entry, time = client .. ' ' .. serial .. ' exclusive', redis.call('TIME')
    local now = time[1] * 1000000 + time[2]
    local now_ms = math.floor(now / 1000)
    if try('ZADD', queue, 'NX', string.format('%d', now + 1), entry, '-' .. secret, 'secret ' .. entry) == 2 then
      local added = try('ZADD', queue, string.format('%d', -now_ms - HEARTBEAT_MS), 'beat ' .. client)
      local needs_no_sweep = added == 0 or added == 1 and (existing == 1
        or not try('ZRANGEBYSCORE', queue, string.format('%d', -now_ms), '(0', 'LIMIT', '0', '1')[1])
      if try('PEXPIRE', queue, string.format('%d', HEARTBEAT_MS)) == 1 and needs_no_sweep then
        local left = redis.call('PTTL', key)
        return left == -1 and { -1, 0 } or { 0, left + 1 }
      end
    end
  end
end
