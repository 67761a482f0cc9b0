-- The start of every script that changes a BullMQ queue, after tasks.lua.
-- KEYS[1]    the queue's `wait` list. Its other keys are in the same slot.
local root = KEYS[1]:sub(1, -5)
local WAIT, PAUSED, META = KEYS[1], root .. 'paused', root .. 'meta'
local MARKER, EVENTS = root .. 'marker', root .. 'events'
local version, is_paused, concurrency, max_events =
  unpack(redis.call('HMGET', META, 'version', 'paused', 'concurrency', 'opts.maxLenEvents'))
local is_known = not version or version:find('^bullmq:[56]%.')
-- Where no version is written the ways of 5 are used, as 6 understands those too.
local is_6 = version and version:find('^bullmq:6%.')

local function add(writes, ...)
  writes[#writes + 1] = {...}
end

-- BullMQ 5 resumes by renaming `paused` over `wait`, so only one of the two may ever have tasks.
local function waiting_list()
  local is_renamed = redis.call('EXISTS', PAUSED) == 1
    or not is_6 and redis.call('EXISTS', WAIT) == 0
  return is_paused and is_renamed and PAUSED or WAIT
end

local function may_start()
  return not is_paused
    and not (tonumber(concurrency) and redis.call('LLEN', root .. 'active') >= tonumber(concurrency))
end

-- Idle workers block on the marker. Its member 0 says that a task waits, and 1 when one is due.
local function wake(writes)
  add(writes, 'ZADD', MARKER, 0, '0')
end

local function wake_when_due(writes, score)
  local first = tonumber(redis.call('ZRANGE', root .. 'delayed', 0, 0, 'WITHSCORES')[2]) or score
  if first then add(writes, 'ZADD', MARKER, math.min(first, score or first) / 4096, '1') end
end

local function announce(writes, event, id, previous)
  if not max_events then
    max_events = 10000
    add(writes, 'HSET', META, 'opts.maxLenEvents', max_events)
  end
  add(writes, 'XADD', EVENTS, 'MAXLEN', '~', max_events, '*',
    'event', event, 'jobId', id, 'prev', previous)
end
