-- What a script sees: Redis 7.0's globals, as far as the model has them.
--
-- Args     command(...), which gives a reply and whether it is an error
--          lacks(name), which ends the test
--          script_line(), which gives the line that the running script has reached
-- Returns  the scripts' environment, and the function that runs one

local command, lacks, script_line = ...

local function lacking(prefix, fields)
  return setmetatable(fields, { __index = function(_, name) lacks(prefix .. tostring(name)) end })
end

-- For the sake of older scripts, Redis's pcall gives an error table's text.
local function unwrap_error(ok, ...)
  if not ok and type((...)) == 'table' and (...).err then
    return false, (...).err
  end
  return ok, ...
end

local globals = {
  redis = lacking('redis.', {
    call = function(...)
      local reply, failed = command(...)
      if failed then
        error(reply)
      end
      return reply
    end,
    pcall = function(...) return (command(...)) end,
    acl_check_cmd = function() return true end,
  }),
  pcall = function(...) return unwrap_error(pcall(...)) end,
  -- Without the random numbers, which would tie one run to the last.
  math = lacking('math.', {
    abs = math.abs, ceil = math.ceil, floor = math.floor, huge = math.huge, max = math.max, min = math.min,
  }),
}
for name in ('assert error ipairs next pairs select setmetatable string table tonumber tostring type unpack')
  :gmatch('%S+') do
  globals[name] = _G[name]
end

local environment = setmetatable({}, {
  __index = lacking('the global ', globals),
  __newindex = function() error('Attempt to modify a readonly table', 2) end,
})

local function describe(failure)
  return { type(failure) == 'table' and failure.err or 'ERR ' .. tostring(failure), script_line() }
end

-- Returns true and the script's result, or false and the error's text and line.
local function run(script, keys, arguments)
  globals.KEYS, globals.ARGV = keys, arguments
  return xpcall(script, describe)
end

return environment, run
