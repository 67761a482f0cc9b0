-- The start of every script that changes messages. A script does not roll back, so each one checks
-- its rights first, adds before it removes, and reports how far it came in place of raising.
-- Each returns one letter for every message handled (see outcomes.py), then an error.
local outcomes = {}
-- Where a script sets these, its letters are also added to that set, after the heading.
local receipts, heading

local function trouble(reply)
  return type(reply) == 'table' and reply.err
end

local function finish(error, extra)
  local letters = table.concat(outcomes)
  if receipts and letters:find('d') then
    -- A set that lacked a receipt would say that these never moved, so it is better gone.
    local failed = trouble(redis.pcall('SADD', receipts, heading .. letters))
    redis.pcall('EXPIRE', receipts, failed and 0 or 8 * 86400)
  end
  return {letters, error or '', extra or 0}
end

-- Redis 6.2 cannot be asked, so there the command is tried with the invalid argument 'x'.
local function forbidden(command, ...)
  local allowed
  if redis.acl_check_cmd then
    allowed = redis.acl_check_cmd(command, ...)
  else
    local error = trouble(redis.pcall(command, ...)) or ''
    allowed = not (error:find("can't") or error:find('nknown Redis'))
  end
  return not allowed and ('this user may not run ' .. command .. ' on that key')
end

-- The empty string is a valid name or element, so a value that may be absent comes after '='.
local function optional(argument)
  return argument ~= '' and argument:sub(2)
end

local function key_at(position)
  return KEYS[tonumber(position)]
end

-- Lua's unpack fails beyond this.
local MAX_ARGUMENTS = 7900
