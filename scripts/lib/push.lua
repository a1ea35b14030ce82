-- Granting a free exclusive lock to the head of its queue, in the notice itself.
--
-- The notice is the lock's key, the byte 255, and '<secret> <tokens> <first token>'. The grant ends
-- with the waiter's heartbeat, so a dead waiter keeps the others out no longer than its entry would.
-- A secret of 2^53 or more asks for it on the channel of the waiter's direct socket, if anybody listens
-- there. Should that be only an onlooker, the waiter finds its grant when it next asks.
--
-- Uses     lib/tokens.lua: open_counter
--          lib/common.lua: now_us decimal add_exclusive
--          lib/queue.lua: secret_name remove_entry notify

-- Returns whether `entry` got the lock. Its heartbeat lasts `alive_for` ms.
local function push_grant(key, queue, entry, alive_for, others_wait)
  local secret = -(redis.call('ZSCORE', queue, secret_name(entry)) or 0)
  -- The waiter would refuse less than a second, unless a step of this clock had taken the rest.
  if secret < 2 ^ 52 or alive_for < 1000 then
    return false
  end
  local wanted = secret % 2048 + 1
  local take_tokens, save_counter = open_counter(true)
  local taken, tokens, first = pcall(take_tokens, now_us(), wanted, 1)
  save_counter()
  if not taken then
    -- The waiter learns what is wrong when it asks.
    return false
  end

  local client, serial = string.match(entry, '^(%S+) (%d+)')
  add_exclusive(key, client .. ':' .. serial .. ':', first, decimal(alive_for))
  if others_wait then
    remove_entry(queue, entry)
  else
    redis.call('DEL', queue)
  end
  local notice = key .. string.format('\255%d %d %d', secret, tokens, first)
  if secret < 2 ^ 53 or notify(client .. ':direct', notice, queue) ~= 1 then
    notify(client, notice, queue)
  end
  return true
end
