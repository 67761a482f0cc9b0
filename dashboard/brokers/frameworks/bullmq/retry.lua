-- Makes failed or delayed tasks wait again, as `job.retry()` and `job.promote()` do.
-- ARGV[1]    'failed' or 'delayed'
-- ARGV[2..]  id, score and stamp of each task
local NO_DATA, AWAITS_CHILDREN, UNKNOWN_VERSION = 'x', 'w', 'v'
local is_failed, from, list = ARGV[1] == 'failed', root .. ARGV[1], waiting_list()
local must_wake = may_start()

local function is_lifo(options)
  if not (options and options:find('"lifo"', 1, true)) then return false end
  local is_json, decoded = pcall(cjson.decode, options)
  return is_json and decoded.lifo == true
end

-- BullMQ keeps tasks of one priority in order by a counter in the low bits of their scores.
local function prioritize(writes, id, priority)
  local turn = (tonumber(redis.call('GET', root .. 'pc')) or 0) + 1
  add(writes, 'INCR', root .. 'pc')
  add(writes, 'ZADD', root .. 'prioritized', priority * 2 ^ 32 + turn % 2 ^ 32, id)
end

-- A parent that had counted the child as failed depends on it again.
local function rejoin(writes, key, parent)
  if redis.call('EXISTS', parent) == 0 then return end
  local undo = redis.call('ZSCORE', parent .. ':unsuccessful', key)
    and {'ZREM', parent .. ':unsuccessful', key}
    or redis.call('HEXISTS', parent .. ':failed', key) == 1 and {'HDEL', parent .. ':failed', key}
  if not undo then return end
  add(writes, 'SADD', parent .. ':dependencies', key)
  writes[#writes + 1] = undo
end

return each_task(2, 3, function(at)
  local id, score, stamp = ARGV[at], ARGV[at + 1], ARGV[at + 2]
  if not is_known then return UNKNOWN_VERSION end
  if score == '' then return AWAITS_CHILDREN end
  local score_now = redis.call('ZSCORE', from, id)
  if not score_now then return LEFT end
  if tonumber(score_now) ~= tonumber(score) then return CHANGED end
  local key, writes = root .. id, {}
  local created, ended, started, options, priority, parent = unpack(
    redis.call('HMGET', key, 'timestamp', 'atm', 'ats', 'opts', 'priority', 'parentKey'))
  if not (created or options) then return NO_DATA end
  if not is_failed and stamp ~= table.concat({created or '', ended or '', started or ''}, ' ') then
    return CHANGED
  end
  spend(6)
  -- BullMQ 5 retries a task without its priority.
  priority = (is_6 or not is_failed) and tonumber(priority) or 0
  if priority ~= 0 then prioritize(writes, id, priority)
  else add(writes, is_failed and is_lifo(options) and 'RPUSH' or 'LPUSH', list, id) end
  if must_wake then wake(writes) end
  must_wake = false
  if is_failed then
    announce(writes, 'waiting', id, 'failed')
    if parent then rejoin(writes, key, parent) end
    add(writes, 'HDEL', key, 'finishedOn', 'processedOn', 'failedReason')
  else
    add(writes, 'XADD', EVENTS, '*', 'event', 'waiting', 'jobId', id, 'prev', 'delayed')
    add(writes, 'HSET', key, 'delay', 0)
  end
  add(writes, 'ZREM', from, id)
  return DONE, writes
end)
