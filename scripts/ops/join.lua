-- join: adds an entry to the queue, for a waiter that is not yet first in its own client.
--
-- Keys     lock, queue
-- Args     kind; entry id; arrival in microseconds, or '0' for now
-- Reply    1, 0
-- Uses     lib/queue.lua: entry_name enqueue
--          lib/weights.lua: add_further_entries

local function join(_, queue, owner, kind, entry_id, arrival)
  enqueue(queue, kind, entry_id, arrival)
  add_further_entries(queue, entry_name(entry_id, kind), owner)
  return 1, 0
end
