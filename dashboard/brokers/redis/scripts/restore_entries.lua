-- Puts entries from the trash back: pending again if the stream still has them, or else added anew.
-- KEYS[1]    the stream
-- ARGV[2]    1 if entries may be added, or 0 if the stream's producer chooses the ids
-- ARGV[3..]  for each entry: id; whether its removal was 'made', 'undone' or 'unsure'; optional
--            group; owner; deliveries; how many fields and values follow; those
-- Returns their outcomes.
local stream, may_add = KEYS[1], ARGV[2] == '1'

local positions
local function group_will_handle(group, id)
  if not positions then
    positions = {}
    for _, info in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
      positions[info[2]] = sortable(info[8])
    end
  end
  return positions[group]
    and (sortable(id) > positions[group] or redis.call('XPENDING', stream, group, id, id, 1)[1])
end

-- An entry with no owner had been released. Where XNACK is refused, a nameless consumer gets it.
local function make_pending(group, id, owner, times_delivered)
  return owner == '' and redis.pcall('XNACK', stream, group, 'FAIL', 'IDS', 1, id,
      'RETRYCOUNT', times_delivered, 'FORCE') == 1
    or redis.pcall('XCLAIM', stream, group, owner, 0, id,
      'RETRYCOUNT', times_delivered, 'FORCE', 'JUSTID')
end

local at = 3
while at <= #ARGV do
  local id, removal, group, owner, times_delivered, values = unpack(ARGV, at, at + 5)
  local first, outcome, reply = at + 6, DONE
  at, group = first + values, optional(group)
  if not redis.call('XRANGE', stream, id, id)[1] then
    if may_add and at - first <= MAX_ARGUMENTS then
      reply = redis.pcall('XADD', stream, '*', unpack(ARGV, first, at - 1))
    else
      outcome = CANNOT_ADD
    end
  elseif not group or removal == 'undone'
    or removal == 'unsure' and group_will_handle(group, id) then
    outcome = STILL_IN_STREAM
  else
    -- The entry is still in the stream, so it becomes pending again and no other group sees a copy.
    reply = make_pending(group, id, owner, times_delivered)
  end
  if error_of(reply) then return finish(reply.err) end
  outcomes[#outcomes + 1] = outcome
end
return finish()
