-- How long a client's entries in a queue count after its last request.

local HEARTBEAT_MS = 2500
