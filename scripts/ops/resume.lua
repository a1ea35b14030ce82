-- resume: takes over a hold that was detached, with a new token. That ends the detached one, so of
-- several callers only the first finds it.
--
-- Keys     lock, queue, counter
-- Args     ttl in ms to leave at least
--          kind
--          the detached hold's token, as it was granted
--          its owner, as '<the random part of its client>:<serial>'
-- Replies  1, token  taken over
--          0, 0      the detached hold is gone
--
-- Uses     lib/common.lua: now_us decimal unless_foreign
--          lib/holders.lua: find_hold token_of extend_lease add_to_group remove_from_group
--          lib/call.lua: take_tokens

-- The owner that holds `key` with `token`, or did until its lease ended.
local function owner_with_token(key, kind, token)
  if kind == 'exclusive' then
    return string.match(unless_foreign(redis.pcall('HRANDFIELD', key)) or '', '^(.*:)' .. token .. '$')
  end
  local members = unless_foreign(redis.pcall('ZRANGEBYSCORE', key, '-' .. token, '-' .. token))
  return string.match(members and members[1] or '', '^token (.+)$')
end

local function resume(key, _, owner, ttl, kind, detached_token, detached_owner)
  local field = find_hold(key, kind, owner)
  if field then
    -- This request has run before.
    if not extend_lease(key, kind, owner, ttl) then
      return 0, 0
    end
    return 1, token_of(key, kind, owner, field)
  end

  local previous = owner_with_token(key, kind, detached_token)
  -- A placeholder's name has a space, so it does not match.
  local is_detached = previous and string.match(previous, '^[^: ]*:%d+:(%x+:%d+)') == detached_owner
  field = is_detached and find_hold(key, kind, previous)
  if not (field and extend_lease(key, kind, previous, ttl)) then
    return 0, 0
  end

  local _, token = take_tokens(now_us(), 1, 1)
  if kind == 'exclusive' then
    redis.call('HSET', key, owner .. decimal(token), '1')
    redis.call('HDEL', key, field)
  else
    remove_from_group(key, previous)
    add_to_group(key, owner, token, ttl, kind)
  end
  return 1, token
end
