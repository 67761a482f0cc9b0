-- Adds each parked entry to a stream with its own fields only, and then removes the parked one.
-- KEYS[1], ARGV[1..4]  as in entries.lua
-- KEYS[2]              the target
-- ARGV[5]              how many fields and values to leave off the end of each entry
-- ARGV[6]              how many fields and values follow, to add in place of the one entry's own
-- ARGV[7..]            those; the groups, as in one_group.lua; then id, owner, idle time and
--                      deliveries of each entry
-- Returns their outcomes, and the ids of the copies.
local ours, edited = tonumber(ARGV[5]), {}
for n = 1, tonumber(ARGV[6]) do edited[n] = ARGV[6 + n] end
return finish(cannot_remove() or adding_for_group(KEYS[2], 7 + #edited, function(first, add)
  return for_each_entry(first, function(id)
    local fields = fields_of(id)
    if not fields then return NO_BODY, remove(id) end
    for _ = 1, ours do fields[#fields] = nil end
    return remove_if_added(id, add(edited[1] and edited or fields))
  end)
end))
