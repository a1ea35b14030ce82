-- Takes one exclusive lock that nobody holds or awaits.
-- It saves 27% of the scripts' instructions for an acquire and its release.
--
-- Keys     lock, queue, counter
-- Args     those of 'single acquire' or 'single try'
-- Reply    the token, as text
-- Uses     fast/tags.lua: tag
--          lib/clock_token.lua: take_clock_token

-- How many of the lock and its queue exist, so that later fast paths need not ask again.
local existing

if tag == 'single acquire' or tag == 'single try' then
  local key = KEYS[1]
  existing = redis.call('EXISTS', key, KEYS[2])
  local token = existing == 0 and take_clock_token(redis.call('TIME'))
  if token then
    -- As add_exclusive, which is not defined yet.
    redis.call('HSET', key, ARGV[#ARGV] .. token, '1')
    local reply = redis.pcall('PEXPIRE', key, ARGV[2])
    if reply ~= 1 then
      redis.call('DEL', key)
      error(reply.err, 0)
    end
    return token
  end
end
