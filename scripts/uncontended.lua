-- The short way through batch.lua, for the commonest batch: plain acquires and releases of
-- exclusive locks that nobody else holds or awaits. It stands first, so that such a call does not
-- pay for defining everything else. For any other batch it changes nothing.
--
-- Reply    the first of the acquires' consecutive tokens, if every request succeeded;
--          otherwise as batch.lua

local requests, acquires, absent, previous = (#ARGV - 1) / 4, 0, {}, nil

for index = 1, requests do
  local name, details, key = ARGV[4 * index - 2], ARGV[4 * index - 1], KEYS[2 * index - 1]
  if name == 'acquire' and key ~= previous and (details == '' or details == 'exclusive 1 0 0 0') then
    acquires = acquires + 1
    absent[#absent + 1] = key
  elseif name ~= 'release' or details ~= '' then
    absent = {}
    break
  end
  absent[#absent + 1], previous = KEYS[2 * index], key
end

local next_token
if absent[1] and redis.call('EXISTS', unpack(absent)) == 0 then
  next_token = 0
  if acquires > 0 then
    local time = redis.call('TIME')
    next_token = time[1] * 1000000 + time[2]
    local last = redis.pcall('SET', KEYS[#KEYS], string.format('%d', next_token + acquires - 1), 'GET')
    if type(last) == 'table' then
      -- The server is full or a replica. The long way still serves what it can.
      next_token = nil
    elseif last and last + 0 >= next_token then
      next_token = last + 1
      redis.call('SET', KEYS[#KEYS], string.format('%d', last + acquires))
    end
  end
end

if next_token then
  local first_token, gone = next_token, nil
  for index = 1, requests do
    local key, owner, number = KEYS[2 * index - 1], ARGV[4 * index], ARGV[4 * index + 1]
    if ARGV[4 * index - 2] == 'acquire' then
      redis.call('HSET', key, string.format('%s%d', owner, next_token), '1')
      next_token = next_token + 1
      local reply = redis.pcall('PEXPIRE', key, number)
      if reply ~= 1 then
        redis.call('DEL', key)
        error(reply.err)
      end
    else
      local reply = redis.pcall('HDEL', key, owner .. number)
      if reply ~= 1 then
        if reply ~= 0 and not string.find(reply.err, 'WRONGTYPE', 1, true) then
          error(reply.err)
        end
        gone = gone or {}
        gone[index] = true
      end
    end
  end
  if not gone then
    return first_token
  end

  local replies = {}
  for index = 1, requests do
    replies[2 * index - 1], replies[2 * index] = gone[index] and 0 or 1, 0
    if ARGV[4 * index - 2] == 'acquire' then
      replies[2 * index], first_token = first_token, first_token + 1
    end
  end
  return replies
end
