-- Claims, requeues or removes stream entries, each only if it still is as it was previewed.
-- KEYS: the stream; perhaps a target; perhaps a set of receipts.
-- ARGV: claim, add, remove or check; '=' and the group, or '' for none; the owner of all, or '';
--   the new owner; positions in KEYS of target and receipts, or 0; the heading of the receipt; the
--   idle time below which an entry was previewed as in use; how many replacement fields and values
--   follow; those; then id, owner, idle time and deliveries for each entry.
-- Also returns the ids of the copies, or for a claim each entry's delivery count.
local stream, action, sole_owner, new_owner = KEYS[1], ARGV[1], ARGV[3], ARGV[4]
local group, target, in_use_below = optional(ARGV[2]), key_at(ARGV[5]), tonumber(ARGV[8])
receipts, heading = key_at(ARGV[6]), ARGV[7]
local first = 10 + ARGV[9]
local replacement = first > 10 and {unpack(ARGV, 10, first - 1)}
local removal = not group and {'XDEL', stream} or {'XACK', stream, group}

local function remove(id)
  removal[#removal + 1] = id
  local reply = redis.pcall(unpack(removal))
  removal[#removal] = nil
  return trouble(reply)
end

local denied
if action == 'claim' then
  denied = forbidden('XCLAIM', stream, group, new_owner, 'x', 'x')
else
  denied = not group and forbidden('XDEL', stream, 'x')
    or group and forbidden('XACK', stream, group, 'x')
    or target and forbidden('XADD', target, 'x', 'x', 'x')
end
if not group and #redis.call('XINFO', 'GROUPS', stream) > 0 then
  denied = 'the stream has gained a group since the preview'
end
if denied or first > #ARGV then return finish(denied) end

-- One range usually covers the whole batch; an entry outside it is looked up alone.
local pending, deliveries = {}, {}
if group then
  local range = {'XPENDING', stream, group, ARGV[first], ARGV[#ARGV - 3], (#ARGV - first + 1) / 4}
  if sole_owner ~= '' then range[7] = sole_owner end
  for _, entry in ipairs(redis.call(unpack(range))) do pending[entry[1]] = entry end
end

-- The letter that says how an entry has changed, if it has. One that was previewed as in use is
-- expected to be delivered again, to anyone, and that risk was accepted.
local function change_of(at)
  if not group then return nil end
  local id, idle = ARGV[at], tonumber(ARGV[at + 2])
  local now = pending[id] or redis.call('XPENDING', stream, group, id, id, 1)[1]
  deliveries[#outcomes + 1] = now and now[4] or 0
  if not now then return 'a' end
  if idle < in_use_below then return nil end
  if now[2] ~= ARGV[at + 1] then return 'o' end
  if now[3] < idle or now[4] ~= tonumber(ARGV[at + 3]) then return 'r' end
end

local function fields_of(id)
  local entry = redis.call('XRANGE', stream, id, id)[1]
  return entry and entry[2]
end

if action == 'claim' then
  -- From 7.0 XCLAIM leaves out an entry whose body is gone; before that it calls it claimed.
  local tells_lost = redis.acl_check_cmd
  local claim, place = {'XCLAIM', stream, group, new_owner, 0}, {}
  for at = first, #ARGV, 4 do
    local id, change = ARGV[at], change_of(at)
    if change then
      outcomes[#outcomes + 1] = change
    else
      outcomes[#outcomes + 1] = 'l'
      if tells_lost or fields_of(id) then
        claim[#claim + 1], place[id] = id, #outcomes
      else
        remove(id)
      end
    end
  end
  if #claim > 5 then
    claim[#claim + 1] = 'JUSTID'
    for _, id in ipairs(redis.call(unpack(claim))) do outcomes[place[id]] = 'd' end
  end
  return finish(nil, deliveries)
end

local copies = {}
for at = first, #ARGV, 4 do
  local id, outcome = ARGV[at], change_of(at)
  if not outcome then
    local fields = fields_of(id)
    if not fields then
      outcome = not group and 'x' or 'l'
    elseif action == 'add' and #fields > MAX_ARGUMENTS then
      outcome = 'f'
    else
      outcome = 'd'
      if action == 'add' then
        local copy = redis.pcall('XADD', target, '*', unpack(replacement or fields))
        if trouble(copy) then return finish(copy.err, copies) end
        copies[#copies + 1] = copy
      end
    end
    if action ~= 'check' and outcome ~= 'f' then
      local error = remove(id)
      if error then return finish(error, copies) end
    end
  end
  outcomes[#outcomes + 1] = outcome
end
return finish(nil, copies)
