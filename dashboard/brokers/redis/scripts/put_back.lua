-- Puts messages from the trash back.
-- KEYS: the list or stream; perhaps a set of receipts.
-- ARGV: LPUSH, RPUSH, XADD, or XCLAIM for a stream that must not be added to; then for each message
--   its id, 1 if the broker may hold it already, '=' and its group or '', owner, deliveries, how
--   many values follow, and those.
local key, receipts, add = KEYS[1], KEYS[2], ARGV[1]

local at = 2
while at <= #ARGV do
  local id, unsure, group, owner, deliveries, values = unpack(ARGV, at, at + 5)
  local first, outcome, reply = at + 6, 'd'
  at = first + values
  if unsure == '1' and receipts and redis.pcall('SISMEMBER', receipts, id) == 1 then
    outcome = 's'
  elseif add == 'LPUSH' or add == 'RPUSH' then
    reply = redis.pcall(add, key, ARGV[first])
  elseif not redis.call('XRANGE', key, id, id)[1] then
    if add ~= 'XADD' or at - first > MAX_ARGUMENTS then
      outcome = 'f'
    else
      reply = redis.pcall('XADD', key, '*', unpack(ARGV, first, at - 1))
    end
  elseif group == '' then
    outcome = 's'
  else
    -- The entry is still in the stream, so it becomes pending again and no other group sees a copy.
    reply = redis.pcall('XCLAIM', key, optional(group), owner, 0, id,
      'RETRYCOUNT', deliveries, 'FORCE', 'JUSTID')
  end
  if trouble(reply) then return finish(reply.err) end
  if receipts and outcome == 'd' then redis.pcall('SADD', receipts, id) end
  outcomes[#outcomes + 1] = outcome
end
if receipts then redis.pcall('EXPIRE', receipts, 8 * 86400) end
return finish()
