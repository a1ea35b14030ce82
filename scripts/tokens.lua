-- Fencing tokens. The counter is the call's last key, and holds the last token given out.

-- The last token given out, and what the counter holds now. A call reads the counter once.
local last_token, stored_token

local function refuse_counter(problem)
  local name = string.gsub(KEYS[#KEYS], '\255', '\\xff')
  error('LOCKCORE the token counter ' .. name .. problem .. '; delete it, and tokens go on from the clock', 0)
end

-- Given what the counter most likely has to become, it writes that in the same command.
local function read_counter(likely)
  local text
  if likely then
    text = redis.pcall('SET', KEYS[#KEYS], decimal(likely), 'GET') or '0'
  else
    text = redis.pcall('GET', KEYS[#KEYS]) or '0'
  end
  if not unless_foreign(text) then
    refuse_counter(' is not a string')
  elseif not string.find(text, '^%d+$') or text + 0 >= 2 ^ 53 then
    redis.call('SET', KEYS[#KEYS], text)
    refuse_counter(' is not a whole number below 2^53')
  end
  last_token = text + 0
  stored_token = likely or last_token
end

-- Takes `wanted` consecutive tokens, or only `needed` while the counter is ahead of the clock.
-- Returns how many, and the first. `once` says that the call will take no more.
local function take_tokens(wanted, needed, once)
  if wanted > 1 and last_token then
    clock = nil
  end
  local first = now_us()
  if not last_token then
    read_counter(once and first + wanted - 1)
  end
  if last_token >= first then
    -- Blocks taken ahead of the clock would outrun it, and repeat after a loss of data.
    first, wanted = last_token + 1, needed
    if wanted > 2 ^ 53 - first then
      refuse_counter(' has reached 2^53')
    end
  end
  last_token = first + (wanted - 1)
  return wanted, first
end

-- Makes all later tokens exceed `token`.
local function skip_tokens(token)
  if not last_token then
    read_counter()
  end
  last_token = math.max(last_token, token)
end

-- Must run before a call that used the counter ends, even if a request failed.
local function save_counter()
  if last_token ~= stored_token then
    redis.call('SET', KEYS[#KEYS], decimal(last_token))
    stored_token = last_token
  end
end
