-- Describes a stream without sending its payloads.
-- KEYS[1]  the stream
-- Returns XINFO STREAM, with the fields of the first and last entry replaced by their size.
local info = redis.call('XINFO', 'STREAM', KEYS[1])
for _, value in ipairs(info) do
  if type(value) == 'table' then
    local size = 0
    for _, part in ipairs(value[2]) do size = size + #part end
    value[2] = size
  end
end
return info
