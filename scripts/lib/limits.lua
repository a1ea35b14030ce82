-- Holders of permits that gave different limits. The smallest among the live ones applies.
--
-- A group has one member 'lock permits:<n>', for that limit. A holder that allows more also has
--   'under <its limit> <owner>'   0
-- which sorts after it. So a holder without one allows n. Some clients know only that member. If such
-- a client's release or an expiry removes the last of them, n is too low until the next change here.
--
-- While limits differ, a further member sorts between those:
--   'set by <holder>'             0
-- That holder allows just n. As long as it is live, nobody needs to read all the others.
--
-- Uses     lib/common.lua: now_ms decimal

-- nil for the other kinds.
local function limit_of(kind)
  return tonumber(string.match(kind, '^permits:(%d+)$') or '')
end

-- Whether holders of these kinds have one stored form, and count each other.
local function is_alike(kind, held)
  return kind == held or held and limit_of(kind) and limit_of(held)
end

-- Enough of a group's members to tell its kind, and whether it has more than one limit.
local function first_marks(key)
  return redis.call('ZRANGEBYSCORE', key, '0', '0', 'LIMIT', '0', '2')
end

-- Whether the first of `marks` is known to have the smallest limit.
local function is_witnessed(key, marks)
  local witness = string.match(marks[2] or '', '^set by (.+)$')
  return witness and tonumber(redis.call('ZSCORE', key, witness) or 0) > now_ms()
end

-- Holders that have left keep their marks, until those are the greater part.
local function has_few_marks(key)
  return redis.call('ZCOUNT', key, '0', '0') <= 2 * redis.call('ZCOUNT', key, decimal(now_ms() + 1), '+inf')
end

-- Returns the limit of each live owner; the smallest, or nil; the members that have told them; and of
-- the holders with the smallest, the one whose lease ends last.
local function read_limits(key)
  local marks, stated, marked = redis.call('ZRANGEBYSCORE', key, '0', '0'), {}, math.huge
  for _, mark in ipairs(marks) do
    local limit, owner = string.match(mark, '^under (%d+) (%S+)$')
    if owner then
      stated[owner] = tonumber(limit)
    else
      -- A client that knows no 'under' members adds a second one when it resumes a ticket.
      marked = math.min(marked, limit_of(string.sub(mark, #'lock ' + 1)) or marked)
    end
  end
  local limits, smallest, witness = {}, nil, nil
  for _, lease in ipairs(redis.call('ZRANGEBYSCORE', key, decimal(now_ms() + 1), '+inf')) do
    -- A placeholder and a further permit end in their owner.
    local owner = string.match(lease, '%S*$')
    limits[owner] = stated[owner] or marked
    smallest = math.min(smallest or math.huge, limits[owner])
    witness = limits[owner] == smallest and lease or witness
  end
  return limits, smallest, marks, witness
end

-- Brings a group's limits up to date: after a holder has left, or before `owner` enters as `kind`.
-- Returns the group's kind from now on.
local function store_limits(key, kind, owner)
  local first = limit_of(kind) and first_marks(key) or {}
  if not first[1] or not first[2] and first[1] == 'lock ' .. kind then
    return kind
  end
  local stored = string.sub(first[1], #'lock ' + 1)
  if is_witnessed(key, first) and limit_of(kind) >= limit_of(stored) and has_few_marks(key) then
    if owner and kind ~= stored then
      redis.call('ZADD', key, '0', 'under ' .. decimal(limit_of(kind)) .. ' ' .. owner)
    end
    return stored
  end
  local limits, smallest, marks, witness = read_limits(key)
  if owner then
    limits[owner] = limit_of(kind)
    smallest = math.min(smallest or math.huge, limits[owner])
    witness = limits[owner] == smallest and owner or witness
  elseif not smallest then
    return kind
  end

  kind = 'permits:' .. decimal(smallest)
  local is_wanted, is_stored = { ['lock ' .. kind] = true }, {}
  for holder, limit in pairs(limits) do
    if limit > smallest then
      is_wanted['under ' .. decimal(limit) .. ' ' .. holder], is_wanted['set by ' .. witness] = true, true
    end
  end
  for _, mark in ipairs(marks) do
    is_stored[mark] = true
  end
  for mark in pairs(is_wanted) do
    if not is_stored[mark] then
      redis.call('ZADD', key, '0', mark)
    end
  end
  for _, mark in ipairs(marks) do
    if not is_wanted[mark] then
      redis.call('ZREM', key, mark)
    end
  end
  return kind
end
