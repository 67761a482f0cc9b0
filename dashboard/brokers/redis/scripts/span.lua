-- Counts a stretch of a stream without sending its payloads.
-- KEYS[1]     the stream
-- ARGV[1]     XRANGE or XREVRANGE
-- ARGV[2..4]  its start, end and count
-- Returns {how many, the last id reached}, or {} for none.
local entries = redis.call(ARGV[1], KEYS[1], ARGV[2], ARGV[3], 'COUNT', ARGV[4])
if #entries == 0 then return {} end
return {#entries, entries[#entries][1]}
