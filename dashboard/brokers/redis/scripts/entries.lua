-- Shared by the scripts that take stream entries, each only if it still is as it was previewed.
-- KEYS[1]  the stream
-- ARGV[2]  the group, optional; without one, entries are deleted and not acknowledged
-- ARGV[3]  the consumer that holds them all, or ''. Without ARGV[2]: a group that the stream may
--          have, whose unread entries alone are taken, or ''
-- ARGV[4]  the idle time below which an entry was previewed as in use
local stream, group, sole_owner = KEYS[1], optional(ARGV[2]), ARGV[3]
local in_use_below, pending = tonumber(ARGV[4]), {}
local NO_BODY = group and LOST or LEFT_STREAM

local is_spent  -- set by a script that has done enough, to leave the rest for the next
local read_up_to  -- the position of a failure stream's one group

local function cannot_remove()
  if group then return denied('XACK', stream, group) end
  for _, info in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
    if sole_owner == '' or info[2] ~= sole_owner then
      return 'the stream has gained a group since the preview'
    end
    read_up_to = info[8]
  end
  return denied('XDEL', stream)
end

local function was_read(id)
  return read_up_to and #redis.call('XRANGE', stream, id, read_up_to, 'COUNT', 1) > 0
end

local function remove(id)
  if group then return error_of(redis.pcall('XACK', stream, group, id)) end
  return error_of(redis.pcall('XDEL', stream, id))
end

-- Takes the outcome and the error of adding an entry's copy, and returns those of the whole move.
local function remove_if_added(id, outcome, error)
  return outcome, error or outcome == DONE and remove(id)
end

local function fields_of(id)
  local entry = redis.call('XRANGE', stream, id, id)[1]
  return entry and entry[2]
end

-- The outcome of a pending entry that has changed since the preview. One that was previewed as in
-- use is expected to be delivered again, to anyone, and that risk was accepted. One that was
-- released with XNACK has the idle time -1, and is not in use.
local function change_of(id, owner, idle, times_delivered)
  local now = pending[id] or redis.call('XPENDING', stream, group, id, id, 1)[1]
  pending[id], idle = now, tonumber(idle)
  if not now then return ACKNOWLEDGED end
  if idle >= 0 and idle < in_use_below then return nil end
  if now[2] ~= owner then return OTHER_OWNER end
  if now[3] < idle or now[4] ~= tonumber(times_delivered) then return REDELIVERED end
end

-- Calls `handle` with each unchanged entry's id, for an outcome and an error. Stops at an error.
local function for_each_entry(first, handle)
  if group and first <= #ARGV then
    -- One range usually covers the whole batch; an entry outside it is looked up alone.
    local range = {'XPENDING', stream, group, ARGV[first], ARGV[#ARGV - 3], (#ARGV - first + 1) / 4}
    if sole_owner ~= '' then range[7] = sole_owner end
    for _, entry in ipairs(redis.call(unpack(range))) do pending[entry[1]] = entry end
  end
  for at = first, #ARGV, 4 do
    if is_spent then break end
    local outcome, error = group and change_of(ARGV[at], ARGV[at + 1], ARGV[at + 2], ARGV[at + 3])
    if was_read(ARGV[at]) then outcome = ALREADY_READ end
    if not outcome then outcome, error = handle(ARGV[at]) end
    if error then return error end
    outcomes[#outcomes + 1] = outcome
  end
end
