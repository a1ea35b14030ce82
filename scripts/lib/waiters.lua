-- Who in a queue may enter, and telling them.
--
-- Uses     lib/common.lua: now_ms decimal
--          lib/sweep.lua: sweep
--          lib/heartbeat.lua: HEARTBEAT_MS
--          lib/queue.lua: CLIENT remove_entry first_entries heartbeat_left notify
--          lib/limits.lua: limit_of is_alike
--          lib/holders.lua: read_lock

-- A waiter asks at least this often.
local POLL_MS = 1000

-- Calls `visit(client, kind, ms left of its heartbeat, entry)` for live entries in order, until it
-- returns true. Drops dead entries on the way, and the caller's own with an id below `oldest_id`.
-- Returns nil, or why it gave up early to keep the script short: 'live' or 'dead'; and whether it
-- dropped any.
local function each_waiter(queue, oldest_id, visit)
  -- A caller that is queued shows by this call that it lives.
  local left, live, dead, page = { [CLIENT] = oldest_id > 0 and HEARTBEAT_MS }, 0, 0, 2
  local has_swept = false
  while live < 64 and dead < 512 do
    local entries = redis.call('ZRANGEBYSCORE', queue, '(0', '+inf', 'LIMIT', decimal(live), decimal(page))
    for _, entry in ipairs(entries) do
      local client, entry_id, kind = string.match(entry, '^(%S+) (%d+) (%S+)$')
      if client and not left[client] then
        left[client] = heartbeat_left(queue, client)
      end
      if not client or left[client] <= 0 or (client == CLIENT and tonumber(entry_id) < oldest_id) then
        remove_entry(queue, entry)
        dead = dead + 1
      elseif visit(client, kind, left[client], entry) then
        return nil, dead > 0
      else
        live = live + 1
      end
    end
    if #entries < page then
      return nil, dead > 0
    end
    if dead >= 32 and not has_swept then
      has_swept = true
      pcall(sweep, queue, CLIENT)
    end
    page = 32
  end
  return live < 64 and 'dead' or 'live', dead > 0
end

-- How many more of `kind` fit, when `holders` hold the lock as `held`.
local function room_for(kind, held, holders)
  if held and not is_alike(kind, held) then
    return 0
  elseif kind == 'shared' then
    return math.huge
  end
  return math.min(limit_of(kind) or 1, limit_of(held or kind) or 1) - holders
end

-- The ms until an expiry makes room for one more `kind`, or nil if the key has no expiry.
local function time_to_room(key, kind, held)
  local ttl = redis.call('PTTL', key)
  if ttl == -1 then
    return nil
  elseif is_alike(kind, held) and kind ~= 'exclusive' then
    local now = now_ms()
    local soonest = redis.call('ZRANGEBYSCORE', key, decimal(now + 1), '+inf', 'WITHSCORES', 'LIMIT', '0', '1')[2]
    ttl = (soonest or now) - now
  end
  return ttl + 1
end

-- Whether an expiry, such as a placeholder's, may come before a waiter's next poll.
local function has_room_soon(key, kind, held)
  return (time_to_room(key, kind, held) or math.huge) <= POLL_MS
end

-- Tells the clients at the head that can enter now, or else the first if it soon can: its reply
-- will say when. Removes a queue that nobody is left in. With `push`, a free lock is granted to
-- a head that takes it that way.
local function wake(key, queue, push)
  local told, head_kind, room = {}, nil, nil
  local gave_up = each_waiter(queue, 0, function(client, kind, alive_for, entry)
    if not head_kind then
      local held, holders = read_lock(key)
      head_kind, room = kind, room_for(kind, held, holders)
      if push and not held and push(key, queue, entry, alive_for, first_entries(queue)[2]) then
        return true
      end
      if room < 1 and has_room_soon(key, kind, held) then
        room = 1
      end
    end
    if kind ~= head_kind or room < 1 then
      return true
    end
    room = room - 1
    if not told[client] then
      told[client] = true
      notify(client, key, queue)
    end
    return room < 1
  end)
  if not head_kind and not gave_up then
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
  redis.pcall('PUBLISH', channel, '0')
  if others == 'redisson-cluster' then
    redis.pcall('SPUBLISH', channel, '0')
  end
end
