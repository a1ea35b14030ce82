-- The first argument of a call is a tag. It says which fast path may serve the call.
--
-- A fast path gives the result that batch.lua would, or leaves the call to it with the same outcome.
-- Redis defines every function anew on each call, so each fast path stands as early as it can.
-- Its saving is by callgrind's count within EVALSHA on Redis 7.0, with and without that file.
--
-- Tag              Further arguments
-- single release   field
-- batch release    field...
-- single acquire   ttl, secret, owner
-- batch acquire    ttl, secret, owner...
-- single try       ttl, owner
-- batch try        ttl, owner...
-- batch renew      as general: one header, which renews exclusive locks and confirms no grant
-- chain            as general: one acquire for each of several locks, with a new header after the first at most
-- general          see batch.lua
--
-- The tags with arguments of their own are for the plain forms in ops/acquire.lua and ops/release.lua.

local tag = ARGV[1]
