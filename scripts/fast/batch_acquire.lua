-- Takes several exclusive locks, none of which anybody holds or awaits. It also takes a single one
-- when the token counter is ahead of the clock.
-- It saves 36% of the scripts' instructions for taking and releasing 32 locks.
--
-- Keys     each lock and its queue; then the counter
-- Args     those of 'batch acquire', 'batch try' or 'chain'
-- Reply    the first of their consecutive tokens, as text
-- Uses     fast/tags.lua: tag
--          fast/single_acquire.lua: existing
--          lib/tokens.lua: open_counter
--          lib/common.lua: now_us decimal expire_new

local chain_ttl = tag == 'chain'
  and (string.match(ARGV[2], '^plain%-acquire (%d+)') or string.match(ARGV[2], '^acquire (%d+) exclusive'))

if tag == 'batch acquire' or tag == 'batch try' or chain_ttl or existing == 0 then
  local keys, args, locks, distinct = KEYS, ARGV, (#KEYS - 1) / 2, true
  for index = 3, 2 * locks, 2 do
    -- Requests for one lock are neighbours.
    distinct = distinct and keys[index] ~= keys[index - 2]
  end
  if distinct and (existing or redis.call('EXISTS', unpack(keys, 1, 2 * locks))) == 0 then
    local take_tokens, save_counter = open_counter(true)
    local ok, _, first = pcall(take_tokens, now_us(), locks, locks)
    save_counter()
    if ok then
      -- As add_exclusive. Not calling that, and formatting only every tenth token, saves 5%.
      local tens
      for index = 1, locks do
        local owner, token = args[chain_ttl and index == 1 and 3 or #args - locks + index], first + (index - 1)
        tens = token % 10 > 0 and tens or string.sub(decimal(token), 1, -2)
        redis.call('HSET', keys[2 * index - 1], owner .. tens .. string.char(48 + token % 10), '1')
        expire_new(keys[2 * index - 1], chain_ttl or args[2])
      end
      return decimal(first)
    end
  end
end
