-- Adds a copy of each entry to a stream, and then removes the entry.
-- KEYS[1], ARGV[1..4]  as in entries.lua
-- KEYS[2]              the target
-- ARGV[5]              how many fields and values follow, to add in place of the entries' own;
--                      each entry has an equal share of them
-- ARGV[6..]            those; then id, owner, idle time and deliveries of each entry
-- Returns their outcomes, and the ids of the copies.
local target, first = KEYS[2], 6 + ARGV[5]
local share = first > 6 and ARGV[5] / ((#ARGV - first + 1) / 4)
return finish(cannot_remove() or denied('XADD', target) or for_each_entry(first, function(id)
  local fields = fields_of(id)
  if not fields then return NO_BODY, remove(id) end
  if #fields > MAX_ARGUMENTS then return CANNOT_ADD end
  if share then fields = {unpack(ARGV, 6 + share * #outcomes, 5 + share * (#outcomes + 1))} end
  return remove_if_added(id, add_entry(target, fields))
end))
