-- The queue of one lock: a sorted set.
--   '<client> <place> <kind>'   when it arrived, in microseconds
--   'beat <client>'             minus the time, in ms, until which that client's entries count
--
-- Heartbeats are per client, so any number of dead waiters lapse together.

local BEAT_MS = 2500

local function beat(queue)
  local now = now_ms()
  local added = redis.call('ZADD', queue, decimal(-(now + BEAT_MS)), 'beat ' .. CLIENT)
  expire_new(queue, decimal(BEAT_MS))
  if added == 1 then
    redis.call('ZREMRANGEBYSCORE', queue, decimal(-now), '(0')
  end
end

-- The ms for which a client's entries still count.
local function time_left(queue, client)
  return -(redis.call('ZSCORE', queue, 'beat ' .. client) or 0) - now_ms()
end

-- `arrival` is '0' for "now". The nodes of a quorum are all given one time, so that they agree.
local function enqueue(queue, kind, place, arrival)
  beat(queue)
  local entry = CLIENT .. ' ' .. place .. ' ' .. kind
  if arrival == '0' then
    -- One tick per entry keeps the order of a batch.
    clock = clock + 1
    redis.call('ZADD', queue, 'NX', decimal(clock), entry)
  else
    redis.call('ZADD', queue, arrival, entry)
  end
end

-- Removes the caller's entry as it enters.
local function dequeue(queue, entry, others_wait)
  if others_wait then
    redis.call('ZREM', queue, entry)
    -- The client's other entries live on this heartbeat.
    beat(queue)
  else
    redis.call('DEL', queue)
  end
end

local function notify(client, key, queue)
  -- A user without channels still releases; its waiters poll.
  redis.pcall('PUBLISH', string.match(queue, '^[^\255]*') .. 'wake:' .. client, key)
end
