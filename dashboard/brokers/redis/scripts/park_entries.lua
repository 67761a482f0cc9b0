-- Adds a copy of each pending entry to a stream, with fields that say where it was, and then
-- acknowledges the entry. messages/parked.py describes those fields.
-- KEYS[1], ARGV[1..4]  as in entries.lua
-- KEYS[2]              the stream to park them in
-- ARGV[5..10]          the names of our six fields
-- ARGV[11]             the note
-- ARGV[12..]           id, owner, idle time and deliveries of each entry
-- Returns their outcomes, and the ids of the copies.
local target, names = KEYS[2], {unpack(ARGV, 5, 10)}

local function free_suffix(fields)
  local taken, suffix, n = {}, '', 1
  for at = 1, #fields, 2 do taken[fields[at]] = true end
  while names[n] do
    if taken[names[n] .. suffix] then suffix, n = suffix .. '_', 1 else n = n + 1 end
  end
  return suffix
end

return finish(cannot_remove() or denied('XADD', target) or for_each_entry(12, function(id)
  local fields, now = fields_of(id), pending[id]
  if not fields then return NO_BODY, remove(id) end
  -- A Lua number cannot hold the count with which XNACK marks an entry as failed for good.
  local count = now[4] < 2 ^ 62 and now[4] or '9223372036854775807'
  local suffix = free_suffix(fields)
  for n, value in ipairs({stream, id, group, now[2], count, ARGV[11]}) do
    fields[#fields + 1] = names[n] .. suffix
    fields[#fields + 1] = value
  end
  return remove_if_added(id, add_entry(target, fields))
end))
