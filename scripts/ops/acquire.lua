-- acquire: takes the lock, or keeps the caller's entry in its queue.
--
-- Keys     lock, queue, counter
-- Args     ttl in ms
--          kind
--          tokens wanted: an exclusive holder may get only one
--          entry id, or '0' for a zero wait, which never queues
--          oldest id: the caller's entries below it are left-overs. A zero wait gives '1' to yield
--            to all waiters. With '0', it passes them all if exclusive, or else those of its kind
--            that want one permit.
--          arrival in microseconds, or '0' for now
-- Replies  n, token   granted, with n tokens from `token` up
--          0, ms      busy; it may be free in `ms` without a notice
--          -1, 0      busy, and the key has no expiry
--
-- plain-acquire: the same for an exclusive lock, with the owner's serial as both ids.
-- Args     ttl in ms; tokens wanted; the secret for a pushed grant, or '0'
--
-- Uses     lib/common.lua: clock now_us add_exclusive
--          lib/heartbeat.lua: HEARTBEAT_MS
--          lib/queue.lua: CLIENT entry_name first_entries enqueue dequeue
--          lib/weights.lua: weight_of is_further_entry add_further_entries remove_further_entries
--          lib/limits.lua: is_alike
--          lib/holders.lua: read_lock find_hold token_of extend_lease add_to_group
--          lib/waiters.lua: each_waiter room_for time_to_room has_room_soon wake
--          lib/call.lua: take_tokens to_wake

-- Returns nil if the waiters ahead leave room for one more `kind`, or else the ms until they may.
-- A client's entries are interchangeable: its own queue decides who uses the first.
local function waiters_ahead(key, queue, kind, room, queued, oldest_id)
  local delay
  oldest_id = queued and tonumber(oldest_id) or 0
  local gave_up, has_dropped = each_waiter(queue, oldest_id, function(client, their_kind, alive_for, entry)
    if queued and client == CLIENT then
      return true
    end
    room = room - 1
    if their_kind ~= kind or room < 1 or room == math.huge and is_further_entry(entry) then
      delay = alive_for
      return true
    end
  end)
  if delay and has_dropped then
    -- The new head would otherwise wait for its next poll. It may be a left-over too, so it gets no grant.
    pcall(wake, key, queue)
  end
  return delay or (gave_up == 'dead' and 0) or (gave_up and HEARTBEAT_MS)
end

-- Decides on a lock that is held or awaited. Returns the reply, or nil if the caller may enter.
local function contend(key, queue, owner, ttl, kind, entry_id, oldest_id, arrival, secret)
  local held, holders = read_lock(key)
  local field = is_alike(kind, held) and find_hold(key, kind, owner)
  if field then
    -- This request has run before, or a release has pushed the grant.
    if not extend_lease(key, kind, owner, ttl) then
      return 0, 0
    end
    return 1, token_of(key, kind, owner, field)
  end

  local queued, room = entry_id ~= '0', room_for(kind, held, holders) - (weight_of(owner) - 1)
  local entry = queued and entry_name(entry_id, kind)
  local status, delay = 0, nil
  if room < 1 then
    delay = time_to_room(key, kind, held)
    status, delay = delay and 0 or -1, delay or 0
  elseif queued or oldest_id == '1' then
    if arrival ~= '0' then
      -- Its own time may put it ahead of those whom it would otherwise wait for.
      enqueue(queue, kind, entry_id, arrival)
    end
    delay = waiters_ahead(key, queue, kind, room, queued, oldest_id)
  elseif kind ~= 'exclusive' then
    -- Passing a waiter of another kind, or one for several permits, could keep it out for ever.
    delay = waiters_ahead(key, queue, kind, math.huge)
  end
  if delay then
    if queued then
      enqueue(queue, kind, entry_id, arrival, secret)
      add_further_entries(queue, entry, owner)
    end
    return status, delay
  end

  if queued then
    remove_further_entries(queue, entry, owner)
    local entries = first_entries(queue)
    local others_wait = entries[2] or (entries[1] and entries[1] ~= entry)
    dequeue(queue, entry, others_wait)
    local next_may_enter = others_wait and (room > 1 or held and has_room_soon(key, kind, held))
    to_wake[queue] = next_may_enter and key or nil
  end
end

local function acquire(key, queue, owner, ttl, kind, wanted, entry_id, oldest_id, arrival, secret)
  if redis.call('EXISTS', key, queue) > 0 then
    local status, value = contend(key, queue, owner, ttl, kind, entry_id, oldest_id, arrival, secret)
    if status then
      return status, value
    end
  end

  wanted = tonumber(wanted)
  local tokens, token = take_tokens(now_us(), wanted, kind == 'exclusive' and 1 or wanted)
  -- A grant takes longer than this. Otherwise the call's next one would find the counter ahead of the
  -- clock, and reserve no tokens. Reading TIME again is no help where it stands still in a script.
  clock = clock + 1
  if kind == 'exclusive' then
    add_exclusive(key, owner, token, ttl)
  else
    add_to_group(key, owner, token, ttl, kind)
  end
  return tokens, token
end

local function plain_acquire(key, queue, owner, ttl, wanted, secret)
  local serial = string.match(owner, '^.*:(%d+):$')
  return acquire(key, queue, owner, ttl, 'exclusive', wanted, serial, serial, '0', secret)
end
