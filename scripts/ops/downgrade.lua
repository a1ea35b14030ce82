-- downgrade: makes the caller's exclusive hold a reader's, with the same owner and token, unless it is
-- one already. Then it does what count does.
--
-- Keys     lock, queue
-- Args     ttl in ms to leave at least; the hold count
-- Replies  1, 0  it is a reader
--          0, 0  not the caller's
--
-- downgrade-without-queue: the same with only the lock's key, for a slot that is migrating. It wakes
-- none of the queue.
--
-- Uses     lib/common.lua: decimal
--          lib/holders.lua: find_hold token_of add_to_group
--          lib/call.lua: to_wake
--          ops/count.lua: count

local function downgrade(key, queue, owner, ttl, holds)
  local field, kind = find_hold(key, 'exclusive', owner)
  if kind == 'exclusive' then
    local left = math.max(redis.call('PTTL', key), tonumber(ttl))
    -- Scripts don't roll back, so a user who may not store readers must fail before the DEL.
    local refusal = redis.pcall('ZADD', key, 'XX', '0', owner).err
    if not string.find(refusal, 'WRONGTYPE', 1, true) then
      error(refusal, 0)
    end
    redis.call('DEL', key)
    add_to_group(key, owner, token_of(key, kind, owner, field), decimal(left), 'shared')
    if queue then
      to_wake[queue] = key
    end
  end
  return count(key, queue, owner, ttl, 'shared', holds)
end
