-- Who in a queue may enter, and telling them.

-- Calls `visit(client, kind, ms left of its heartbeat)` for live entries in order, until it returns
-- true. Drops dead entries on the way, and the caller's own from before place `floor`.
-- Returns nil, or why it gave up early to keep the script short: 'live' or 'dead'.
local function walk(queue, floor, visit)
  -- A caller that is queued shows by this call that it lives.
  local left, live, dead, page = { [CLIENT] = floor > 0 and BEAT_MS }, 0, 0, 2
  while live < 64 and dead < 512 do
    local entries = redis.call('ZRANGEBYSCORE', queue, '(0', '+inf', 'LIMIT', live, page)
    for _, entry in ipairs(entries) do
      local client, place, kind = string.match(entry, '^(%S+) (%d+) (%S+)$')
      if client and not left[client] then
        left[client] = time_left(queue, client)
      end
      if not client or left[client] <= 0 or (client == CLIENT and tonumber(place) < floor) then
        redis.call('ZREM', queue, entry)
        dead = dead + 1
      elseif visit(client, kind, left[client]) then
        return nil
      else
        live = live + 1
      end
    end
    if #entries < page then
      return nil
    end
    page = 32
  end
  return live < 64 and 'dead' or 'live'
end

-- How many more of `kind` fit, when `holders` hold the lock as `held`.
local function room_for(kind, held, holders)
  if held and held ~= kind then
    return 0
  elseif kind == 'shared' then
    return math.huge
  end
  return (tonumber(string.match(kind, '%d+')) or 1) - holders
end

-- Tells the clients at the head that can enter now, and removes a queue that nobody is left in.
-- After a release the head is told even if a placeholder stays, so that it learns the new expiry.
local function wake(key, queue, released)
  local told, first, room = {}, nil, nil
  local gave_up = walk(queue, 0, function(client, kind)
    if not first then
      local held, holders = look(key)
      first, room = kind, (released and held == 'exclusive') and 1 or room_for(kind, held, holders)
    end
    if kind ~= first or room < 1 then
      return true
    end
    room = room - 1
    if not told[client] then
      told[client] = true
      notify(client, key, queue)
    end
    return room < 1
  end)
  if not first and not gave_up then
    redis.call('DEL', queue)
  end
end

-- `others` is who else is told of a release: 'nobody', 'redisson' or 'redisson-cluster'.
local function wake_others(key, others)
  if others == 'nobody' then
    return
  end
  local name = string.find(key, '{', 1, true) and key or '{' .. key .. '}'
  local channel = 'redisson_lock__channel:' .. name
  redis.pcall('PUBLISH', channel, 0)
  if others == 'redisson-cluster' then
    redis.pcall('SPUBLISH', channel, 0)
  end
end

-- The queues to wake once the batch is done, as queue -> {key, released}. Waiting until then sends
-- one notice however many requests touched a lock, and none if it was taken again.
local changed
