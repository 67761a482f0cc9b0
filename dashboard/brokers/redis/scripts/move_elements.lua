-- Pushes each element to a list, and then removes it from where it was.
-- KEYS[1], ARGV[1..4]  as in elements.lua
-- KEYS[2]              the target
-- ARGV[5]              LPUSH or RPUSH
-- ARGV[6..]            place and value of each element, and an optional value to push instead
-- Returns their outcomes.
local target, push = KEYS[2], ARGV[5]
-- A push to the head of the same list moves every element along by one.
local step = target == list and (push == 'LPUSH') == from_left and 1 or 0
local error = cannot_remove() or denied(push, target) or mark_each(6, 3, function(place, at)
  local reply = redis.pcall(push, target, optional(ARGV[at + 2]) or ARGV[at + 1])
  if error_of(reply) then return nil, reply.err end
  shift = shift + step
  return place + step
end)
remove_marked()
return finish(error)
