-- Releases one exclusive lock: one that nobody awaits, or one that another client's lone waiter takes
-- by a pushed grant. The second is lib/push.lua, without the cost of defining all that it uses.
-- It saves 63% of the scripts' instructions for an acquire and its release, and 51% with a waiter.
--
-- Keys     lock, queue, counter
-- Args     'single release'; field
-- Reply    0
-- Uses     fast/tags.lua: tag
--          lib/clock_token.lua: take_clock_token

if tag == 'single release' then
  local try, key, queue, field = redis.pcall, KEYS[1], KEYS[2], ARGV[2]
  local is_awaited = try('EXISTS', queue) ~= 0
  if not is_awaited and try('HDEL', key, field) == 1 then
    return 0
  end

  local entries = is_awaited and try('ZRANGEBYSCORE', queue, '(0', '+inf', 'LIMIT', '0', '2')
  local head = entries and entries[1]
  local client, serial = string.match(head or '', '^([^ ]+) (%d+) exclusive$')
  if client and not string.find(field, client, 1, true) then
    local secret_name, time = 'secret ' .. head, redis.call('TIME')
    local secret = -(tonumber(try('ZSCORE', queue, secret_name)) or 0)
    local beat = -(tonumber(try('ZSCORE', queue, 'beat ' .. client)) or 0)
    local alive_for = beat - time[1] * 1000 - math.floor(time[2] / 1000)
    local token, last
    if secret >= 2 ^ 52 and secret % 2048 == 0 and alive_for >= 1000 then
      token, last = take_clock_token(time)
    end

    if token and try('HDEL', key, field) == 1 then
      try('HSET', key, client .. ':' .. serial .. ':' .. token, '1')
      local notice = key
      if try('PEXPIRE', key, string.format('%d', alive_for)) ~= 1 then
        -- The waiter learns what is wrong when it asks.
        try('DEL', key)
      else
        notice = key .. string.format('\255%d 1 ', secret) .. token
        if entries[2] then
          try('ZREM', queue, head, secret_name)
        else
          try('DEL', queue)
        end
      end
      local channel = string.match(queue, '^[^\255]*') .. 'wake:' .. client
      if secret < 2 ^ 53 or redis.pcall('PUBLISH', channel .. ':direct', notice) ~= 1 then
        redis.pcall('PUBLISH', channel, notice)
      end
      return 0
    elseif last then
      redis.call('SET', KEYS[#KEYS], last)
    elseif token then
      redis.call('DEL', KEYS[#KEYS])
    end
  end
end
