-- Removes consumers that hold nothing. XGROUP DELCONSUMER alone would drop their pending entries.
-- KEYS[1]    the stream
-- ARGV[1]    the group
-- ARGV[2..]  the consumers
-- Returns how many were removed.
local removed = 0
for at = 2, #ARGV do
  if #redis.call('XPENDING', KEYS[1], ARGV[1], '-', '+', 1, ARGV[at]) == 0 then
    redis.call('XGROUP', 'DELCONSUMER', KEYS[1], ARGV[1], ARGV[at])
    removed = removed + 1
  end
end
return removed
