-- Begins a set of receipts, which lasts longer than the trash keeps anything.
-- KEYS[1]  the set
-- ARGV[1]  its first member
-- Returns 1, or 0 if it cannot be written.

-- A full server refuses SADD as a script's first write, and a discard must work just then.
redis.pcall('SREM', KEYS[1], '')
-- Without the right to EXPIRE, nothing is left behind.
if type(redis.pcall('EXPIRE', KEYS[1], 8 * 86400)) == 'table' then return 0 end
if type(redis.pcall('SADD', KEYS[1], ARGV[1])) == 'table' then return 0 end
redis.call('EXPIRE', KEYS[1], 8 * 86400)
return 1
