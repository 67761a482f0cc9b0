-- Marks failed tasks' records as being retried. Where the queue is on this server, it sends them too.
-- KEYS[1]    the waiting list, or else any key in the records' slot
-- ARGV[1]    the records' database
-- ARGV[2]    the list's database
-- ARGV[3..]  of each task: its record's key, stamp and new value, and its message or ''
local results, broker = ARGV[1], ARGV[2]

local function switch(writes, db)
  if results ~= broker then writes[#writes + 1] = {'SELECT', db} end
end

if results ~= broker then redis.call('SELECT', results) end
return each_task(3, 4, function(at)
  local record, writes = redis.call('GET', ARGV[at]), {}
  if not record then return LEFT end
  spend(#record / 100)
  if redis.sha1hex(record) ~= ARGV[at + 1] then return CHANGED end
  if ARGV[at + 3] ~= '' then
    switch(writes, broker)
    writes[#writes + 1] = {'LPUSH', KEYS[1], ARGV[at + 3]}
    switch(writes, results)
  end
  writes[#writes + 1] = {'SET', ARGV[at], ARGV[at + 2], 'KEEPTTL'}
  return DONE, writes
end)
