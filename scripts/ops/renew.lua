-- renew: leaves a holder at least `ttl`, and never less than it had. Given tokens, it also confirms
-- a grant: the servers of a quorum each offered their own, and now learn which were taken.
--
-- Keys     lock, and with tokens the counter
-- Args     ttl in ms; kind; the first and the last token, or '0' and '0'
-- Replies  1, 0  renewed
--          0, 0  not the caller's
-- Uses     lib/holders.lua: find_hold extend_lease
--          lib/call.lua: skip_tokens

local function renew(key, _, owner, ttl, granted_kind, first, last)
  local field, kind = find_hold(key, granted_kind, owner)
  if not (field and extend_lease(key, kind, owner, ttl)) then
    return 0, 0
  end
  if first == '0' then
    return 1, 0
  end

  skip_tokens(tonumber(last))
  if kind ~= 'exclusive' then
    redis.call('ZADD', key, '-' .. first, 'token ' .. owner)
  elseif field ~= owner .. first then
    redis.call('HSET', key, owner .. first, redis.call('HGET', key, field))
    redis.call('HDEL', key, field)
  end
  return 1, 0
end
