-- Puts messages from the trash back.
-- KEYS: the list or stream; perhaps a set of receipts.
-- ARGV: LPUSH, RPUSH, XADD, or XCLAIM for a stream that must not be added to; the heading of the
--   receipt; then for each message its id, whether its removal was made, undone or unsure, '=' and
--   its group or '', owner, deliveries, how many values follow, and those.
local key, add = KEYS[1], ARGV[1]
receipts, heading = KEYS[2], ARGV[2]

-- Both parts of an id can be too large for a Lua number.
local function sortable(id)
  return (id:gsub('%d+', function(part) return ('0'):rep(20 - #part) .. part end))
end

local positions
local function group_will_handle(group, id)
  if not positions then
    positions = {}
    for _, info in ipairs(redis.call('XINFO', 'GROUPS', key)) do
      positions[info[2]] = sortable(info[8])
    end
  end
  return positions[group]
    and (sortable(id) > positions[group] or redis.call('XPENDING', key, group, id, id, 1)[1])
end

local at = 3
while at <= #ARGV do
  local id, removal, group, owner, deliveries, values = unpack(ARGV, at, at + 5)
  local first, outcome, reply = at + 6, 'd'
  at = first + values
  if add == 'LPUSH' or add == 'RPUSH' then
    reply = redis.pcall(add, key, ARGV[first])
  elseif not redis.call('XRANGE', key, id, id)[1] then
    if add ~= 'XADD' or at - first > MAX_ARGUMENTS then
      outcome = 'f'
    else
      reply = redis.pcall('XADD', key, '*', unpack(ARGV, first, at - 1))
    end
  elseif group == '' or removal == 'undone'
    or removal == 'unsure' and group_will_handle(optional(group), id) then
    outcome = 'q'
  else
    -- The entry is still in the stream, so it becomes pending again and no other group sees a copy.
    reply = redis.pcall('XCLAIM', key, optional(group), owner, 0, id,
      'RETRYCOUNT', deliveries, 'FORCE', 'JUSTID')
  end
  if trouble(reply) then return finish(reply.err) end
  outcomes[#outcomes + 1] = outcome
end
return finish()
