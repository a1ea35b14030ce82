-- Queues for an exclusive lock that somebody else holds.
--
-- Keys     lock, queue, counter
-- Args     those of 'single acquire' or 'handoff acquire'
-- Reply    as batch.lua
-- Uses     fast/tags.lua: tag
--          lib/common.lua: failed
--          lib/queue.lua: enqueue

if tag == 'single acquire' or tag == 'handoff acquire' then
  local key, owner = KEYS[1], ARGV[#ARGV]
  local field = redis.pcall('HRANDFIELD', key)
  if type(field) == 'string' and string.sub(field, 1, #owner) ~= owner then
    local left, secret = redis.call('PTTL', key), string.match(ARGV[#ARGV - 1], '%d+$')
    local ok, failure = pcall(enqueue, KEYS[2], 'exclusive', string.match(owner, '^.*:(%d+):$'), '0', secret)
    if not ok then
      return { failed(failure) }
    end
    return left == -1 and { -1, 0 } or { 0, left + 1 }
  end
end
