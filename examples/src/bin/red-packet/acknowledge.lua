-- Deletes entries that are in the ledger, and the stream once it is empty. A new stream can use an
-- old id again, so an entry goes only if it still says the same.
-- KEYS: outbox. ARGV: for each entry, its id and then its fields joined by spaces.
for i = 1, #ARGV, 2 do
  local entry = redis.call('XRANGE', KEYS[1], ARGV[i], ARGV[i])[1] ---@type table?
  if entry and table.concat(entry[2], ' ') == ARGV[i + 1] then
    redis.call('XDEL', KEYS[1], ARGV[i])
  end
end
if redis.call('XLEN', KEYS[1]) == 0 then
  redis.call('DEL', KEYS[1])
end
