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

-- The last token given out, and whether the counter has yet to learn of it.
local last_token, unsaved

local function take_tokens(wanted)
  last_token = last_token or tonumber(redis.call('GET', KEYS[#KEYS]) or 0)
  if wanted > 1 then
    clock = nil
  end
  local first = now_us()
  if last_token >= first then
    -- Blocks taken ahead of the clock would outrun it, and repeat after a loss of data.
    first, wanted = last_token + 1, 1
  end
  last_token, unsaved = first + wanted - 1, true
  return wanted, first
end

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

-- The reply for a lock that has no room.
local function busy(key, kind, held)
  local ttl = redis.call('PTTL', key)
  if ttl == -1 then
    return -1, 0
  elseif held == kind and kind ~= 'exclusive' then
    local soonest = redis.call('ZRANGEBYSCORE', key, now_ms() + 1, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
    ttl = soonest[2] - now_ms()
  end
  return 0, ttl + 1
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
    status, delay = busy(key, kind, held)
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
    changed[queue] = others_wait and room > 1 and { key, false } or nil
  end
end

local function acquire(key, queue, owner, ttl, kind, wanted, place, floor, arrival)
  if redis.call('EXISTS', key, queue) > 0 then
    local status, value = contend(key, queue, kind, owner, ttl, place, floor, arrival)
    if status then
      return status, value
    end
  end

  local tokens, token = take_tokens(tonumber(wanted))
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
      redis.call('ZREM', key, dead, 'token ' .. dead, 'count ' .. dead)
    end
  end
  return tokens, token
end

local function join(_, queue, _, kind, place, arrival)
  enqueue(queue, kind, place, arrival)
  return 1, 0
end
