-- The queue of one lock: a sorted set of entries, heartbeats and secrets.
--   '<client> <entry id> <kind>'   when it arrived, in microseconds
--   'beat <client>'                minus the time, in ms, until which that client's entries count
--   'secret <entry>'               minus a number of 2^52 or more, if the entry takes a pushed grant.
--                                  Its last 11 bits are the tokens wanted, less one.
--
-- Heartbeats are per client, so any number of dead waiters lapse together.
--
-- Uses     lib/common.lua: clock now_ms decimal expire_new
--          lib/heartbeat.lua: HEARTBEAT_MS
--          lib/sweep.lua: sweep_if_any_lapsed

-- The caller. In every script the last argument is one of its owners, or a field.
local CLIENT = string.match(ARGV[#ARGV], '^(.*):%d[^:]*:')

local function entry_name(entry_id, kind)
  return CLIENT .. ' ' .. entry_id .. ' ' .. kind
end

local function secret_name(entry)
  return 'secret ' .. entry
end

-- Returns whether it was there.
local function remove_entry(queue, entry)
  return redis.call('ZREM', queue, entry, secret_name(entry)) > 0
end

-- The first two entries, live or not. A key of another type has none.
local function first_entries(queue)
  return redis.pcall('ZRANGEBYSCORE', queue, '(0', '+inf', 'LIMIT', '0', '2')
end

local function heartbeat(queue)
  local now = now_ms()
  local added = redis.call('ZADD', queue, decimal(-(now + HEARTBEAT_MS)), 'beat ' .. CLIENT)
  expire_new(queue, decimal(HEARTBEAT_MS))
  if added == 1 then
    sweep_if_any_lapsed(queue, CLIENT)
  end
end

-- The ms for which a client's entries still count.
local function heartbeat_left(queue, client)
  return -(redis.call('ZSCORE', queue, 'beat ' .. client) or 0) - now_ms()
end

-- `arrival` is '0' for "now". The servers of a quorum are all given one time, so that they agree.
-- A `secret` replaces the entry's last one; nil and '0' store none.
local function enqueue(queue, kind, entry_id, arrival, secret)
  local entry = entry_name(entry_id, kind)
  heartbeat(queue)
  local added
  if arrival == '0' then
    -- One tick per entry keeps the order of a batch.
    clock = clock + 1
    added = redis.call('ZADD', queue, 'NX', decimal(clock), entry)
  else
    -- A drifting clock gives a later time with each request.
    added = redis.call('ZADD', queue, 'LT', arrival, entry)
  end
  if added == 0 then
    -- It asks again, so the queue may be standing still, and nobody would come across dead entries.
    sweep_if_any_lapsed(queue, CLIENT)
  end
  if secret and secret ~= '0' then
    redis.call('ZADD', queue, '-' .. secret, secret_name(entry))
  end
end

-- Removes the caller's entry as it enters.
local function dequeue(queue, entry, others_wait)
  if others_wait then
    remove_entry(queue, entry)
    -- The client's other entries live on this heartbeat.
    heartbeat(queue)
  else
    redis.call('DEL', queue)
  end
end

-- Returns how many connections of this server got it.
local function notify(client, message, queue)
  -- A user without channels still releases; its waiters poll.
  return redis.pcall('PUBLISH', string.match(queue, '^[^\255]*') .. 'wake:' .. client, message)
end
