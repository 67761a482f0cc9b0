-- Counts a stretch of a stream without sending its payloads.
-- KEYS: the stream.  ARGV: XRANGE or XREVRANGE, from, to, count.
-- Returns {how many, the last id reached}, or {} for none.
local entries = redis.call(ARGV[1], KEYS[1], ARGV[2], ARGV[3], 'COUNT', ARGV[4])
if #entries == 0 then return {} end
return {#entries, entries[#entries][1]}
