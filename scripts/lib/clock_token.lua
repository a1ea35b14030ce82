-- Fencing tokens. The counter is the call's last key, and holds the last token given out. The next
-- token is the clock in microseconds, or the last plus one if that is more.

-- A counter that is missing may have been flushed, and the locks with it. So a guarded call leaves
-- making one to counter.lua. lib.rs makes the guarded script by changing this line.
local IS_GUARDED = false

-- The usual case: one token, with the counter behind the reply to TIME. Returns it as text, and what
-- the counter held; or changes nothing and returns nil. It avoids numbers and patterns, which would
-- add a tenth to an acquire. lib/tokens.lua has every other case.
local function take_clock_token(time)
  -- Redis gives text, but Dragonfly integers.
  local seconds, micros = time[1] .. '', time[2] .. ''
  local token = seconds .. (#micros == 6 and micros or string.sub('00000' .. micros, -6))
  local last = redis.pcall('SET', KEYS[#KEYS], token, 'GET')
  -- What starts with this very second needs no closer look.
  if not last and IS_GUARDED then
    redis.call('DEL', KEYS[#KEYS])
  elseif not last or #last == #token and last < token and (last > seconds or string.find(last, '^%d+$')) then
    return token, last
  elseif type(last) == 'string' then
    redis.call('SET', KEYS[#KEYS], last)
  end
end
