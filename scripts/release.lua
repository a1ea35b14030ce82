-- release: gives up the caller's hold and its place in the queue, whichever it has.
--
-- Keys     lock, queue
-- Args     kind; place, or '0'; ms for which the lock must stay taken, or '0'; who else is told
-- Replies  1, 0  released
--          0, 0  not the caller's
--
-- unhold: the same with only the lock's key, for a slot that is migrating. It wakes nobody.
--
-- A lock that stays taken is held by 'kept <owner>', which nobody can renew.

local function drop_exclusive(key, field, keep)
  if keep == '0' then
    redis.call('DEL', key)
  else
    redis.call('PEXPIRE', key, keep)
    redis.call('HSET', key, 'kept ' .. field, 0)
    redis.call('HDEL', key, field)
  end
end

local function drop_from_group(key, owner, keep)
  local token = redis.call('ZSCORE', key, 'token ' .. owner)
  remove_member(key, owner)
  if keep ~= '0' then
    redis.call('ZADD', key, now_ms() + keep, 'kept ' .. owner, token, 'token kept ' .. owner)
  end
  expire_with_members(key)
end

local function release(key, queue, owner, kind, place, keep, others)
  local field = holding(key, kind, owner)
  if field and kind == 'exclusive' then
    drop_exclusive(key, field, keep)
    wake_others(key, others)
  elseif field then
    drop_from_group(key, owner, keep)
  end

  if queue and redis.call('EXISTS', queue) == 1 then
    local left = place ~= '0' and redis.call('ZREM', queue, CLIENT .. ' ' .. place .. ' ' .. kind) == 1
    if field or left then
      changed = changed or {}
      changed[queue] = key
    end
  end
  return field and 1 or 0, 0
end
