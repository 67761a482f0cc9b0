-- Moves tasks from a sorted set to the tail of their queue.
-- KEYS[1]    the queue's list
-- KEYS[2]    the sorted set
-- KEYS[3]    the set of the queues' names
-- ARGV[1]    the queue's name
-- ARGV[2..]  of each task: its member, its score, and the JSON to enqueue
local is_listed = false

return each_task(2, 3, function(at)
  local member = ARGV[at]
  spend(#member / 100)
  if not has_score(KEYS[2], member, ARGV[at + 1]) then return LEFT end
  local writes = {{'LPUSH', KEYS[1], ARGV[at + 2]}, {'ZREM', KEYS[2], member}}
  if not is_listed then table.insert(writes, 1, {'SADD', KEYS[3], ARGV[1]}) end
  is_listed = true
  return DONE, writes
end)
