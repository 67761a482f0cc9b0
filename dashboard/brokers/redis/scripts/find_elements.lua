-- Says which elements are still in the list, and leaves it as it was.
-- KEYS[1], ARGV[1..4]  as in elements.lua
-- ARGV[5..]            place and value of each element
-- Returns the outcomes that removing them would have.
local found = {}
-- They are marked only so that one element cannot stand for several equal ones.
local error = cannot_remove() or write_even_if_full() or mark_each(5, 2, function(place, at)
  found[index_of(place)] = ARGV[at + 1]
  return place
end)
for index, element in pairs(found) do redis.call('LSET', list, index, element) end
return finish(error)
