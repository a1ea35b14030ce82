std = "lua51"
read_globals = { "redis", "KEYS", "ARGV" }
-- Each script leaves some of the shared helpers unused.
ignore = { "211/expire_new", "211/holding", "211/prolong", "211/enqueue", "211/dequeue", "211/failed", "211/changed",
  "211/remove_member", "211/expire_with_members" }
