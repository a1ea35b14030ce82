-- The entry point that stores or removes cards. A lock's cards are a hash: for the token that each hold
-- was granted, a text that starts with its version.
--
-- Keys     for each card, the lock and its cards
-- Args     for each card, the token; and the text, or '' to remove it; then the ms by which cards outlast their lock
-- Reply    1
-- Uses     lib/common.lua: decimal expire_new

local function is_held_with(key, token)
  local field = redis.pcall('HRANDFIELD', key)
  if type(field) == 'string' then
    return string.sub(field, -#token - 1) == ':' .. token
  end
  local count = field and redis.pcall('ZCOUNT', key, '-' .. token, '-' .. token)
  return type(count) == 'number' and count > 0
end

local function version(text)
  return tonumber(string.match(text or '', '^%d+') or 0)
end

local function store(key, cards, token, text)
  -- Asking first saves 8% for a lock's first card.
  local has_cards = redis.call('EXISTS', cards) == 1
  local old = has_cards and redis.call('HGET', cards, token)
  if version(old) >= version(text) then
    return
  end
  -- Each new card clears away some whose holders have died.
  for _, other in ipairs(has_cards and not old and redis.call('HRANDFIELD', cards, '3') or {}) do
    if not is_held_with(key, other) then
      redis.call('HDEL', cards, other)
    end
  end
  redis.call('HSET', cards, token, text)
  expire_new(cards, decimal(redis.call('PTTL', key) + ARGV[#ARGV]))
end

for index = 2, #KEYS, 2 do
  local key, cards, token, text = KEYS[index - 1], KEYS[index], ARGV[index - 1], ARGV[index]
  if text ~= '' and is_held_with(key, token) then
    store(key, cards, token, text)
  else
    redis.call('HDEL', cards, token)
  end
end
return 1
