-- acquire: takes the lock, or keeps the caller's place in its queue.
--
-- Keys     lock, queue (and the token counter)
-- Args     ttl in ms; kind; tokens wanted; place ('0' never queues); floor; arrival
--          With place '0', floor is '1' to respect the waiters, or '0' to pass them. A reader or
--          permit holder passes only those of its own kind.
-- Replies  n, token   granted, with n tokens from `token` up
--          0, ms      busy; it may be free in `ms` without a notice
--          -1, 0      busy, and the key has no expiry
--          -2, limit  its holders use another number of permits
--
-- join: only takes a place in the queue.
--
-- Keys     lock, queue
-- Args     kind; place; arrival
-- Reply    1, 0

-- Returns nil if the waiters ahead leave room for one more `kind`, or else the ms until they may.
-- A client's entries are interchangeable: its own queue decides who uses the first.
local function waiters_ahead(queue, kind, room, queued, floor)
  local delay
  local gave_up = walk(queue, queued and floor or 0, function(client, their_kind, alive_for)
    if queued and client == CLIENT then
      return true
    end
    room = room - 1
    if their_kind ~= kind or room < 1 then
      delay = alive_for
      return true
    end
  end)
  return delay or (gave_up == 'dead' and 0) or (gave_up and BEAT_MS)
end

-- Decides on a lock that is held or awaited. Returns the reply, or nil if the caller may enter.
local function contend(key, queue, kind, owner, ttl, place, floor, arrival)
  local held, holders = look(key)
  local mine = held == kind and holding(key, kind, owner)
  if mine then
    prolong(key, kind, owner, ttl)
    if kind == 'exclusive' then
      return 1, tonumber(string.sub(mine, #owner + 1))
    end
    return 1, -redis.call('ZSCORE', key, 'token ' .. owner)
  end

  local limit = held and held ~= kind and string.find(kind, '^permits') and string.match(held, '%d+')
  if limit then
    return -2, tonumber(limit)
  end

  local queued, room = place ~= '0', room_for(kind, held, holders)
  local status, delay = 0, nil
  if room < 1 then
    delay = time_to_room(key, kind, held)
    status, delay = delay and 0 or -1, delay or 0
  elseif queued or floor == '1' then
    if arrival ~= '0' then
      -- Its own time may put it ahead of those whom it would otherwise wait for.
      enqueue(queue, kind, place, arrival)
    end
    delay = waiters_ahead(queue, kind, room, queued, tonumber(floor))
  elseif kind ~= 'exclusive' then
    delay = waiters_ahead(queue, kind, math.huge)
  end
  if delay then
    if queued then
      enqueue(queue, kind, place, arrival)
    end
    return status, delay
  end

  if queued then
    local entry = CLIENT .. ' ' .. place .. ' ' .. kind
    local heads = redis.call('ZRANGEBYSCORE', queue, '(0', '+inf', 'LIMIT', '0', '2')
    local others_wait = heads[2] or (heads[1] and heads[1] ~= entry)
    dequeue(queue, entry, others_wait)
    changed = changed or {}
    local next_may_enter = others_wait and (room > 1 or held and has_room_soon(key, kind, held))
    changed[queue] = next_may_enter and key or nil
  end
end

local function acquire(key, queue, owner, ttl, kind, wanted, place, floor, arrival)
  if redis.call('EXISTS', key, queue) > 0 then
    local status, value = contend(key, queue, kind, owner, ttl, place, floor, arrival)
    if status then
      return status, value
    end
  end

  wanted = tonumber(wanted)
  local tokens, token = take_tokens(wanted, kind == 'exclusive' and 1 or wanted)
  if kind == 'exclusive' then
    redis.call('HSET', key, owner .. decimal(token), '1')
    expire_new(key, ttl)
    return tokens, token
  end

  local left = redis.call('PTTL', key)
  redis.call('ZADD', key, 0, 'lock ' .. kind, now_ms() + ttl, owner, -token, 'token ' .. owner)
  if left < 0 then
    expire_new(key, ttl)
  else
    redis.call('PEXPIRE', key, math.max(left, tonumber(ttl)))
    for _, dead in ipairs(redis.call('ZRANGEBYSCORE', key, '(0', now_ms(), 'LIMIT', 0, 8)) do
      remove_member(key, dead)
    end
  end
  return tokens, token
end

local function join(_, queue, _, kind, place, arrival)
  enqueue(queue, kind, place, arrival)
  return 1, 0
end
