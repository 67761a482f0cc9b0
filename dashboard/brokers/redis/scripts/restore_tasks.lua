-- Puts tasks back from their copies, and overwrites nothing. It may handle only the first few.
-- KEYS[1]    any key in their slot
-- ARGV[2..]  for each task: its copy; 1 if it may never have left; and for each place in the copy,
--            joined by spaces, when it expires in milliseconds since the epoch, or -1
-- Returns their outcomes.
local function add_key(writes, key, kind, value)
  if kind == 'string' then writes[#writes + 1] = {'SET', key, value} return end
  for at = 1, #value, (kind == 'hash' or kind == 'zset') and 2 or 1 do
    local item = value[at]
    writes[#writes + 1] = kind == 'hash' and {'HSET', key, item, value[at + 1]}
      or kind == 'zset' and {'ZADD', key, value[at + 1], item}
      or kind == 'stream' and {'XADD', key, item[1], unpack(item[2])}
      or {kind == 'set' and 'SADD' or 'RPUSH', key, item}
  end
end

local function exists(kind, key, member, may_be_there)
  if kind == 'key' then return redis.call('EXISTS', key) == 1 end
  if HEAD[kind] then return may_be_there and in_list(key, member, HEAD[kind]) end
  return content_of(kind, key, member) ~= nil
end

return finish_tasks(each_task(2, 3, function(at)
  local places, writes, expiries = cmsgpack.unpack(ARGV[at]), {}, {}
  local may_be_there = ARGV[at + 1] == '1'
  for expiry in ARGV[at + 2]:gmatch('%S+') do expiries[#expiries + 1] = expiry end
  spend(#ARGV[at] / 100)
  local more = hooks.restore(places)
  for number, place in ipairs(places) do
    local kind = place[1]
    if not place.is_dropped and (number == 1 or kind == 'key' or kind == 'hash')
      and exists(kind, place[2], place[3], may_be_there) then
      return may_be_there and number == 1 and STILL_THERE or ID_IN_USE
    end
  end
  -- What holds it comes last, so that it is whole by then.
  for number = #places, 1, -1 do
    local kind, key, member, content = unpack(places[number])
    if places[number].is_dropped then expiries[number] = '-1'
    elseif kind == 'key' then add_key(writes, key, content[1], content[2])
    else
      writes[#writes + 1] = kind == 'zset' and {'ZADD', key, content, member}
        or kind == 'hash' and {'HSET', key, member, content}
        or {PUSH[kind] or 'SADD', key, member}
    end
    if expiries[number] ~= '-1' then writes[#writes + 1] = {'PEXPIREAT', key, expiries[number]} end
  end
  for _, write in ipairs(more) do writes[#writes + 1] = write end
  return DONE, writes
end))
