-- Removes elements from a list.
-- KEYS[1], ARGV[1..4]  as in elements.lua
-- ARGV[5..]            place and value of each element
-- Returns their outcomes.
local error = cannot_remove() or write_even_if_full() or mark_each(5, 2)
remove_marked()
return finish(error)
