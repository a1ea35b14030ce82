-- Releases one exclusive lock that nobody awaits.
--
-- Keys     lock, queue, counter
-- Args     'single release'; field
-- Reply    0
-- Uses     fast/tags.lua: tag

if tag == 'single release' then
  if redis.call('EXISTS', KEYS[2]) == 0 and redis.pcall('HDEL', KEYS[1], ARGV[2]) == 1 then
    return 0
  end
end
