-- Moves, removes or only looks for list elements, each only if it is still there.
-- KEYS: the list; perhaps a target; perhaps a set of receipts.
-- ARGV: the end that places count from; LPUSH, RPUSH, remove or check; positions in KEYS of target
--   and receipts, or 0; the heading of the receipt; how far past its place an element may have
--   slid; a value that no element has; then place, element and replacement (after '=', or '' for
--   none) for each element.
-- An element that is not found within reach is 'm', for missing. May handle only the first few.
-- Also returns how far the places were found to have slid.
local list, from_left, push = KEYS[1], ARGV[1] == 'left', ARGV[2]
local target, slack, tombstone = key_at(ARGV[3]), tonumber(ARGV[6]), ARGV[7]
receipts, heading = key_at(ARGV[4]), ARGV[5]
local MAX_WALK = 100000

local error = forbidden('LREM', list, 'x', '') or forbidden('LSET', list, 'x', '')
  or target and redis.acl_check_cmd and forbidden(push, target, '')
if error or #ARGV == 7 then return finish(error) end

-- A full server refuses LSET as a script's first write. Removing must work just then.
if not target then redis.pcall('LREM', list, 'x', '') end

local function index_of(place)
  return from_left and place or -1 - place
end

-- Removal from the middle walks the list, so elements are marked here and removed in one walk.
local marked, slid, walked, checked = 0, 0, 0, {}
for at = 8, #ARGV, 3 do
  if walked > MAX_WALK then break end
  local element, place = ARGV[at + 1], math.max(0, ARGV[at] + slid)
  if redis.call('LINDEX', list, index_of(place)) ~= element then
    local reach = place + slack
    local index = redis.call('LPOS', list, element, 'RANK', from_left and 1 or -1, 'MAXLEN', reach)
    place = index and (from_left and index or redis.call('LLEN', list) - 1 - index)
    walked = walked + (place or reach)
    -- One that is missing has most likely been consumed, which moved the rest up.
    slid = place and place - ARGV[at] or slid - 1
  end
  if place then
    error = target and trouble(redis.pcall(push, target, optional(ARGV[at + 2]) or element))
    if error then break end
    if target == list and (push == 'LPUSH') == from_left then
      place, slid = place + 1, slid + 1  -- our own push has moved it along
    end
    redis.call('LSET', list, index_of(place), tombstone)
    marked = marked + 1
    if push == 'check' then checked[index_of(place)] = element end
  end
  outcomes[#outcomes + 1] = place and 'd' or 'm'
end
if push == 'check' then
  -- They were marked only so that one element could not stand for several equal ones.
  for index, element in pairs(checked) do redis.call('LSET', list, index, element) end
  return finish(nil, slid)
end
if marked > 0 then redis.call('LREM', list, from_left and marked or -marked, tombstone) end
return finish(error, slid - marked)
