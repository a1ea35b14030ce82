-- release: gives up the caller's hold and its entry in the queue, whichever it has. If it was forced
-- out, it has stopped by now, so its placeholder goes.
--
-- Keys     lock, queue; and the counter, if the next waiter may be granted the lock
-- Args     kind
--          entry id, or '0'
--          ms for which a placeholder, 'kept <owner>', must keep the lock taken, or '0'
--          who else is told: see wake_others
-- Replies  1, 0  released
--          0, 0  not the caller's
--
-- release-without-queue: the same with only the lock's key, for a slot that is migrating. It wakes
-- none of the queue.
--
-- plain-release: the same for an exclusive lock, with the owner's serial as the entry id, no
-- placeholder and nobody else to tell. It has no arguments, and takes the lock's field for the owner.
--
-- Uses     lib/common.lua: expire_new
--          lib/queue.lua: entry_name remove_entry
--          lib/weights.lua: remove_further_entries
--          lib/limits.lua: store_limits
--          lib/holders.lua: find_hold remove_from_group keep_in_group fit_group_expiry
--          lib/waiters.lua: wake_others
--          lib/call.lua: to_wake

local function release_exclusive(key, field, keep)
  redis.call('DEL', key)
  if keep ~= '0' then
    redis.call('HSET', key, 'kept ' .. field, '0')
    expire_new(key, keep)
  end
end

local function release_from_group(key, kind, owner, keep)
  local token = keep ~= '0' and redis.call('ZSCORE', key, 'token ' .. owner)
  remove_from_group(key, owner)
  if token then
    keep_in_group(key, 'kept ' .. owner, token, keep)
  end
  fit_group_expiry(key)
  store_limits(key, kind)
end

local function release(key, queue, owner, kind, entry_id, keep, others)
  local field, held = find_hold(key, kind, owner)
  local status = field and 1 or 0
  if not field then
    keep, field, held = '0', find_hold(key, kind, 'forced ' .. owner)
  end
  if held == 'exclusive' then
    release_exclusive(key, field, keep)
    wake_others(key, others)
  elseif field then
    release_from_group(key, held, field, keep)
  end

  if queue and redis.call('EXISTS', queue) == 1 then
    local entry = entry_name(entry_id, kind)
    remove_further_entries(queue, entry, owner)
    if entry_id ~= '0' then
      remove_entry(queue, entry)
    end
    -- Even if it found nothing: the caller may have removed its field by a bare release.
    to_wake[queue] = key
  end
  return status, 0
end

local function plain_release(key, queue, field)
  local owner, serial = string.match(field, '^(.*:(%d+):)%d+$')
  return release(key, queue, owner, 'exclusive', serial, '0', 'nobody')
end
