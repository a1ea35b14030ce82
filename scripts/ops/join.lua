-- join: adds an entry to the queue, for a waiter that is not yet first in its own client.
--
-- Keys     lock, queue
-- Args     kind; entry id; arrival in microseconds, or '0' for now
-- Reply    1, 0
-- Uses     lib/queue.lua: enqueue

local function join(_, queue, _, kind, entry_id, arrival)
  enqueue(queue, kind, entry_id, arrival)
  return 1, 0
end
