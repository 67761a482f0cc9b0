-- Removes consumers that hold nothing. XGROUP DELCONSUMER alone would drop their pending entries.
-- KEYS[1]    the stream
-- ARGV[1]    the group
-- ARGV[2..]  the consumers
-- Returns how many were removed.
local removed = 0
-- A full Redis 6.2 refuses XGROUP as a script's first write. No entry has the id 0-0.
redis.pcall('XACK', KEYS[1], ARGV[1], '0-0')
for at = 2, #ARGV do
  if #redis.call('XPENDING', KEYS[1], ARGV[1], '-', '+', 1, ARGV[at]) == 0 then
    redis.call('XGROUP', 'DELCONSUMER', KEYS[1], ARGV[1], ARGV[at])
    removed = removed + 1
  end
end
return removed
