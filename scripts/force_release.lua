-- The entry point that frees a lock from the holders that inspect.lua showed. Those that came later
-- stay, so running twice does no harm.
--
-- Keys     lock, queue
-- Args     who else is told
--          the holder that inspect.lua gave, on each server that was asked; or a token, for only the
--            holder that was granted it
--          any owner of the caller's
-- Reply    1 if it removed a holder, else 0
-- Uses     lib/common.lua: decimal
--          lib/holders.lua: read_lock remove_from_group fit_group_expiry
--          lib/waiters.lua: wake wake_others

local key, queue = KEYS[1], KEYS[2]
local kind, removed = read_lock(key), false

for index = 2, #ARGV - 1 do
  local holder = ARGV[index]
  local is_token = string.find(holder, '^%d+$')
  if kind == 'exclusive' then
    if is_token then
      local field = redis.call('HLEN', key) == 1 and redis.call('HRANDFIELD', key)
      holder = string.match(field or '', '^.*:%x+:%d[^:]*:' .. holder .. '$')
    end
    if holder and redis.call('HEXISTS', key, holder) + redis.call('HEXISTS', key, 'kept ' .. holder) > 0 then
      redis.call('UNLINK', key)
      removed = true
    end
  elseif kind and kind ~= 'foreign' then
    -- Of a group it gave the highest token. Hold counts are stored above -2^32, and tokens below.
    local token = string.match(holder, '%d+$') or 0
    local oldest = math.max(is_token and tonumber(token) or 0, 2 ^ 32)
    for _, member in ipairs(redis.call('ZRANGEBYSCORE', key, decimal(-token), decimal(-oldest))) do
      remove_from_group(key, string.sub(member, #'token ' + 1))
      removed = true
    end
  end
end
if not removed then
  return 0
end

if kind ~= 'exclusive' then
  fit_group_expiry(key)
end
wake_others(key, ARGV[1])
pcall(wake, key, queue)
return 1
