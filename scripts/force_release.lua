-- Frees a lock from the holders that inspect.lua showed. Those that came later stay, so running
-- twice does no harm.
--
-- KEYS     lock, queue
-- ARGV     who else is told; the holder that inspect.lua gave, on each server that was asked; the client
-- Reply    1 if it removed a holder, else 0

local key, queue = KEYS[1], KEYS[2]
local kind, removed = look(key), false

for index = 2, #ARGV - 1 do
  local holder = ARGV[index]
  if kind == 'exclusive' then
    if redis.call('HEXISTS', key, holder) + redis.call('HEXISTS', key, 'kept ' .. holder) > 0 then
      redis.call('UNLINK', key)
      removed = true
    end
  elseif kind and kind ~= 'foreign' then
    -- Of a group it gave the highest token. Hold counts are stored above -2^32, and tokens below.
    local token = string.match(holder, '%d+$') or 0
    for _, member in ipairs(redis.call('ZRANGEBYSCORE', key, -token, -2 ^ 32)) do
      remove_member(key, string.sub(member, #'token ' + 1))
      removed = true
    end
  end
end
if not removed then
  return 0
end

if kind ~= 'exclusive' then
  expire_with_members(key)
end
wake_others(key, ARGV[1])
pcall(wake, key, queue)
return 1
