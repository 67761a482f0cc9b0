-- Shared by the scripts that add entries to a stream for one of its groups alone. Another group
-- that has read everything is moved past the new entries before any client can read them. One that
-- is behind cannot be, as it would also pass what it has yet to read.
INVALID.XGROUP = {'x'}

-- Returns the other groups that can be moved, as XINFO gives them, and the names of the rest.
-- Returns nothing if the stream or its group is not there.
local function other_groups(target, own)
  local infos, movable, rest, has_own = redis.pcall('XINFO', 'GROUPS', target), {}, {}, false
  if error_of(infos) then
    if redis.call('TYPE', target).ok == 'stream' then error(infos) end
    return
  end
  local newest = #infos > 1 and redis.call('XREVRANGE', target, '+', '-', 'COUNT', 1)[1]
  local may_move = #infos > 1 and not denied('XGROUP', 'SETID', target, own)
  newest = sortable(newest and newest[1] or '0-0')
  for _, info in ipairs(infos) do
    if info[2] == own then
      has_own = true
    elseif may_move and sortable(info[8]) >= newest then
      movable[#movable + 1] = info
    else
      rest[#rest + 1] = info[2]
    end
  end
  if has_own then return movable, rest end
end

local function move_past_new_entries(target, movable)
  local last = new_ids[#new_ids]
  for _, info in ipairs(last and movable or {}) do
    local call = {'XGROUP', 'SETID', target, info[2], last}
    if info[10] then call[6], call[7] = 'ENTRIESREAD', info[10] + #new_ids end
    local error = sortable(info[8]) < sortable(last) and error_of(redis.pcall(unpack(call)))
    if error then return error end
  end
end

-- ARGV[at]       the group that the entries are for, optional; without one they are for all
-- ARGV[at + 1]   how many names follow, of the other groups that may receive them too
-- Calls `each(first, add)`, where `first` is the next argument, and `add` takes an entry's fields
-- and returns an outcome and an error. Returns an error, if there was one.
local function adding_for_group(target, at, each)
  local own, first, may_receive = optional(ARGV[at]), at + 2 + ARGV[at + 1], {}
  for n = at + 2, first - 1 do may_receive[ARGV[n]] = true end
  local movable, rest, obstacle = {}, {}, nil
  if own then movable, rest = other_groups(target, own) end
  for _, name in ipairs(rest or {}) do
    if not may_receive[name] then obstacle = OTHERS_BEHIND end
  end
  if not rest then obstacle = NO_GROUP end
  local error = denied('XADD', target) or each(first, function(fields)
    if obstacle then return obstacle end
    return add_entry(target, fields)
  end)
  return move_past_new_entries(target, movable) or error
end
