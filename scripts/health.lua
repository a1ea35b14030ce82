-- The entry point that shows whether a lock could be taken: it does what an acquire and a release do,
-- on a key that is no lock's. Nobody ever sees that key.
--
-- Keys     a helper key
-- Reply    1

local key = KEYS[1]
redis.call('TIME')
redis.call('EXISTS', key)
-- A full server refuses only a script's first write, so that one must need memory.
redis.call('HSET', key, 'health', '1')
local expiry = redis.pcall('PEXPIRE', key, '1000')
redis.call('DEL', key)
return expiry
