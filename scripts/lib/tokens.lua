-- Fencing tokens in any number, whatever the counter holds. lib/clock_token.lua has the rule.
--
-- Uses     lib/clock_token.lua: IS_GUARDED

-- Returns the three functions below, which read the counter once between them.
-- `once` says that the call takes tokens only once, so one command can both read and write it.
local function open_counter(once)
  local key = KEYS[#KEYS]
  -- The last token given out, and what the counter holds now.
  local last, stored

  local function refuse(problem)
    local name = string.gsub(key, '\255', '\\xff')
    error('LOCKCORE the token counter ' .. name .. problem .. '; delete it, and tokens go on from the clock', 0)
  end

  local function read(likely)
    local text
    if likely then
      text = redis.pcall('SET', key, string.format('%d', likely), 'GET')
    else
      text = redis.pcall('GET', key)
    end
    if IS_GUARDED and (not text or type(text) == 'string' and string.find(text, '^0%d')) then
      if likely and text then
        redis.call('SET', key, text)
      elseif likely then
        redis.call('DEL', key)
      end
      error('NEWCOUNTER', 0)
    end
    text = text or '0'
    if type(text) == 'table' and string.find(text.err, 'WRONGTYPE', 1, true) then
      refuse(' is not a string')
    elseif type(text) == 'table' then
      error(text)
    end
    local number = string.find(text, '^%d+$') and tonumber(text)
    if not number or number >= 2 ^ 53 then
      redis.call('SET', key, text)
      refuse(' is not a whole number below 2^53')
    end
    last, stored = number, likely or number
  end

  -- Takes `wanted` consecutive tokens, or only `needed` while the counter is ahead of the clock:
  -- more would outrun the clock, and repeat after a loss of data. Returns how many, and the first.
  local function take_tokens(now, wanted, needed)
    if not last then
      read(once and now + wanted - 1)
    end
    local first = now
    if last >= now then
      first, wanted = last + 1, needed
      if wanted > 2 ^ 53 - first then
        refuse(' has reached 2^53')
      end
    end
    last = first + (wanted - 1)
    return wanted, first
  end

  -- Must run before the call ends, even if a request failed.
  local function save_counter()
    if last ~= stored then
      redis.call('SET', key, string.format('%d', last))
    end
  end

  -- Makes all later tokens exceed `token`.
  local function skip_tokens(token)
    if not last then
      read()
    end
    last = math.max(last, token)
  end

  return take_tokens, save_counter, skip_tokens
end
