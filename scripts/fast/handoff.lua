-- An exclusive lock that passes from client to client. An exclusive waiter must be at the head of
-- the queue, and the lock free or about to be.
--
-- Keys     the lock and its queue, once for each request; then the counter
-- Args     those of 'single release', 'single acquire', 'handoff acquire' or 'handoff both'
-- Reply    as batch.lua
-- Uses     fast/tags.lua: tag
--          fast/single_acquire.lua: existing
--          lib/tokens.lua: open_counter
--          lib/common.lua: now_us failed add_exclusive
--          lib/queue.lua: CLIENT entry_name first_entries heartbeat_left enqueue dequeue notify
--          lib/push.lua: push_grant

local releases = tag == 'single release' or tag == 'handoff both'
local acquires = tag == 'single acquire' or tag == 'handoff acquire' or tag == 'handoff both'

if releases or acquires then
  local key, queue, owner = KEYS[1], KEYS[2], ARGV[#ARGV]
  -- If only one of the two keys exists and the queue has a head, the lock is free.
  local is_free = releases or existing == 1 or not existing and redis.call('EXISTS', key) == 0
  local entries = is_free and first_entries(queue)
  local head = entries and entries[1]
  local client = head and string.match(head, '^(%S+) %d+ exclusive$')
  local entry_id = client and acquires and string.match(owner, '^.*:(%d+):$')

  if client and client ~= CLIENT then
    -- The other client is next: queue behind it, and pass the lock on.
    local ok, alive_for = pcall(heartbeat_left, queue, client)
    if ok and alive_for > 0 and (not releases or redis.pcall('HDEL', key, ARGV[2]) == 1) then
      local status, value = 0, alive_for
      if acquires then
        local secret = string.match(ARGV[#ARGV - 1], '%d+$')
        local queued, failure = pcall(enqueue, queue, 'exclusive', entry_id, '0', secret)
        if not queued then
          status, value = failed(failure)
        end
      end
      if not releases then
        return { status, value }
      end
      local ran, pushed = pcall(push_grant, key, queue, head, alive_for, acquires or entries[2])
      if not (ran and pushed) then
        notify(client, key, queue)
      end
      return acquires and { 1, 0, status, value } or { 1, 0 }
    end
  elseif client and not releases and head == entry_name(entry_id, 'exclusive') then
    -- The caller is next: it enters.
    local ttl, wanted = ARGV[2], 1
    if tag == 'handoff acquire' then
      ttl, wanted = string.match(ARGV[2], ' (%d+) (%d+) ')
    end
    local ok, failure = pcall(dequeue, queue, head, entries[2])
    if not ok then
      return { failed(failure) }
    end
    local take_tokens, save_counter = open_counter(true)
    local taken, tokens, first = pcall(take_tokens, now_us(), tonumber(wanted), 1)
    save_counter()
    if not taken then
      return { failed(tokens) }
    end
    add_exclusive(key, owner, first, ttl)
    return { tokens, first }
  end
end
