-- What the requests of one call share. batch.lua settles it when they have all run.
--
-- Uses     lib/tokens.lua: open_counter

local take_tokens, save_counter, skip_tokens = open_counter()

-- The queues to wake, as queue -> lock. Waiting until the end sends one notice however many requests
-- touched a lock, and none if it was taken again.
local to_wake = {}
