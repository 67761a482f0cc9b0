-- The start of every script that changes messages. A script does not roll back, so each one checks
-- its rights first, adds before it removes, and reports how far it came in place of raising.
-- KEYS[last]  a set of receipts, if ARGV[1] is not ''
-- ARGV[1]     the start of the receipt to add, which the outcomes complete; or '' for none
-- Returns the fields of `Result` in results.py. Its `Outcome` gives DONE, LOST and the rest.
local outcomes, new_ids, deliveries, shift = {}, {}, {}, 0
local MAX_ARGUMENTS = 7900  -- Lua's unpack fails beyond this

local function error_of(reply)
  return type(reply) == 'table' and reply.err
end

local function finish(error)
  local codes = table.concat(outcomes)
  if ARGV[1] ~= '' and codes:find(DONE) then
    -- A set that lacked a receipt would say that these never moved, so it is better gone.
    local failed = error_of(redis.pcall('SADD', KEYS[#KEYS], ARGV[1] .. codes))
    redis.pcall('EXPIRE', KEYS[#KEYS], failed and 0 or 8 * 86400)
  end
  return {codes, error or '', new_ids, deliveries, shift}
end

-- Redis 6.2 cannot be asked about rights, so there a command is tried with invalid arguments.
local INVALID = {XADD = {'x', 'x', 'x'}, XACK = {'x'}, XDEL = {'x'}, XCLAIM = {'x', 'x', 'x'},
  LREM = {'x', ''}, LSET = {'x', ''}}

local function denied(command, ...)
  local call, allowed = {command, ...}, nil
  for _, argument in ipairs(INVALID[command] or {''}) do call[#call + 1] = argument end
  if redis.acl_check_cmd then
    allowed = redis.acl_check_cmd(unpack(call))
  else
    -- A push has no invalid form, so it is not tried.
    local error = INVALID[command] and error_of(redis.pcall(unpack(call))) or ''
    allowed = not (error:find("can't") or error:find('nknown Redis'))
  end
  return not allowed and ('this user may not run ' .. command .. ' on that key')
end

-- Adds a stream entry, and notes its id for the result. Returns an outcome, or nil and an error.
local function add_entry(stream, fields)
  if #fields > MAX_ARGUMENTS then return CANNOT_ADD end
  local id = redis.pcall('XADD', stream, '*', unpack(fields))
  if error_of(id) then return nil, id.err end
  new_ids[#new_ids + 1] = id
  return DONE
end

-- The empty string is a valid name or element, so a value that may be absent comes after '='.
local function optional(argument)
  return argument ~= '' and argument:sub(2)
end

-- An entry's id as text that sorts in order. Both its parts can be too large for a Lua number.
local function sortable(id)
  return (id:gsub('%d+', function(part) return ('0'):rep(20 - #part) .. part end))
end
