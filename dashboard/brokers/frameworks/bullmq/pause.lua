-- Pauses or resumes a queue, as `queue.pause()` and `queue.resume()` do.
-- ARGV[1]    1 to pause, or 0 to resume
-- Its outcome is DONE, UNKNOWN_VERSION, or MORE if it must be run again.
local MORE, UNKNOWN_VERSION, MOVED_AT_ONCE = 'm', 'v', 1000

return each_task(1, 1, function()
  if not is_known then return UNKNOWN_VERSION end
  local pauses, writes = ARGV[1] == '1', {}
  local has_wait, has_paused = redis.call('EXISTS', WAIT) == 1, redis.call('EXISTS', PAUSED) == 1
  if has_wait and has_paused and not (pauses and is_6) then
    -- Two versions have written to it, and a rename would lose one's tasks.
    local ids = redis.call('LRANGE', PAUSED, 0, MOVED_AT_ONCE - 1)
    return MORE, {{'RPUSH', WAIT, unpack(ids)}, {'LTRIM', PAUSED, #ids, -1}}
  end
  if pauses then
    add(writes, 'HSET', META, 'paused', 1)
    if has_wait and not is_6 then add(writes, 'RENAME', WAIT, PAUSED) end
    add(writes, 'DEL', MARKER)
  else
    if has_paused then add(writes, 'RENAME', PAUSED, WAIT) end
    add(writes, 'HDEL', META, 'paused')
    if has_wait or has_paused or redis.call('EXISTS', root .. 'prioritized') == 1 then wake(writes)
    else wake_when_due(writes) end
  end
  add(writes, 'XADD', EVENTS, '*', 'event', pauses and 'paused' or 'resumed')
  return DONE, writes
end)
