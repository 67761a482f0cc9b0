-- Makes dead letters or delayed tasks wait again, as Dramatiq's `enqueue` does.
-- KEYS[1]    the waiting list
-- KEYS[2]    the hash of its bodies
-- KEYS[3]    the sorted set of dead letters, or the list of delayed tasks that no worker holds
-- KEYS[4]    the hash of their bodies
-- ARGV[1]    'failed', or another state
-- ARGV[2..]  of each task: its id, and a dead letter's score or a delayed task's new body
local HELD, NO_BODY, UNREADABLE = 'h', 'b', 'u'
local is_failed = ARGV[1] == 'failed'

return each_task(2, 2, function(at)
  local id, body, removal = ARGV[at], ARGV[at + 1], nil
  if is_failed then
    if not redis.call('ZSCORE', KEYS[3], id) then return LEFT end
    if not has_score(KEYS[3], id, ARGV[at + 1]) then return CHANGED end
    body, removal = redis.call('HGET', KEYS[4], id), {'ZREM', KEYS[3], id}
    if not body then return NO_BODY end
  else
    if redis.call('HEXISTS', KEYS[4], id) == 0 then return LEFT end
    if not in_list(KEYS[3], id, 1) then return HELD end
    if body == '' then return UNREADABLE end
    removal = {'LREM', KEYS[3], 1, id}
  end
  spend(#body / 200)
  return DONE, {{'HSET', KEYS[2], id, body}, {'RPUSH', KEYS[1], id}, removal, {'HDEL', KEYS[4], id}}
end)
