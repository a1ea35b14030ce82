-- count: sets a holder's hold count. Setting, unlike adding, is safe to repeat.
--
-- Keys     lock
-- Args     ttl in ms to leave at least; kind; the count
-- Replies  1, 0  set
--          0, 0  not the caller's
-- Uses     lib/holders.lua: find_hold extend_lease

local function count(key, _, owner, ttl, granted_kind, holds)
  local field, kind = find_hold(key, granted_kind, owner)
  -- The lease comes first, because a full server lets a script go on once it has written.
  if not (field and extend_lease(key, kind, owner, ttl)) then
    return 0, 0
  end
  if kind == 'exclusive' then
    redis.call('HSET', key, field, holds)
  else
    redis.call('ZADD', key, '-' .. holds, 'count ' .. owner)
  end
  return 1, 0
end
