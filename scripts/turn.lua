-- The short way for an exclusive lock that passes from client to client: a plain release, an acquire
-- that queues, or the one and then the other. An exclusive waiter must be at the head of the queue,
-- and the lock free or about to be.
--
-- Reply    as batch.lua

if #ARGV == 2 or (#ARGV == 4 and releases and KEYS[1] == KEYS[2]) then
  local key, queue, owner = KEYS[1], KEYS[#ARGV / 2 + 1], ARGV[#ARGV]
  local asks = ARGV[releases and 3 or 1]
  local ttl, wanted, place
  if asks then
    ttl, wanted, place = string.match(asks, '^acquire (%d+) exclusive (%d+) ([1-9]%d*) %3 0$')
    if not ttl then
      ttl, wanted, place = string.match(asks, '^acquire (%d+)$'), '1', string.match(owner, '(%d+):$')
    end
  end

  local fits = (ttl or not asks) and (releases or existing == 1 or redis.call('EXISTS', key) == 0)
  local heads = fits and redis.pcall('ZRANGEBYSCORE', queue, '(0', '+inf', 'LIMIT', '0', '2')
  local client = heads and heads[1] and string.match(heads[1], '^(%S+) %d+ exclusive$')

  if client and client ~= CLIENT then
    local ok, alive_for = pcall(time_left, queue, client)
    if ok and alive_for > 0 and (not releases or redis.pcall('HDEL', key, ARGV[2]) == 1) then
      local status, value = 0, alive_for
      if asks then
        local queued, failure = pcall(enqueue, queue, 'exclusive', place, '0')
        if not queued then
          status, value = failed(failure)
        end
      end
      if not releases then
        return { status, value }
      end
      notify(client, key, queue)
      return asks and { 1, 0, status, value } or { 1, 0 }
    end
  elseif client and not releases and heads[1] == CLIENT .. ' ' .. place .. ' exclusive' then
    local ok, failure = pcall(dequeue, queue, heads[1], heads[2])
    if not ok then
      return { failed(failure) }
    end
    local taken, tokens, first = pcall(take_tokens, tonumber(wanted), 1, true)
    save_counter()
    if not taken then
      return { failed(tokens) }
    end
    redis.call('HSET', key, owner .. decimal(first), '1')
    expire_new(key, ttl)
    return { tokens, first }
  end
end
