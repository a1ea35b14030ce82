-- The entry point that shows whether a lock could be taken: it does what an acquire and a release do,
-- on a key that is no lock's. Nobody ever sees that key.
--
-- Keys     a helper key; then the counter
-- Reply    1
-- Uses     lib/tokens.lua: open_counter

local key = KEYS[1]
redis.call('TIME')
-- The counter is not saved, so this takes no token.
local take_tokens = open_counter(false)
take_tokens(0, 1, 1)
redis.call('EXISTS', key)
-- A full server refuses only a script's first write, so that one must need memory.
redis.call('HSET', key, 'health', '1')
local expiry = redis.pcall('PEXPIRE', key, '1000')
redis.call('DEL', key)
return expiry
