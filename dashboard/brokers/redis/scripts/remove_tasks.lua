-- Removes tasks, each only if it is exactly as it was copied. It may handle only the first few.
-- KEYS[1]    any key in their slot
-- ARGV[2..]  for each task, the SHA-1 of its copy, and its places as `read_places` takes them
-- Returns their outcomes.
local REMOVE = {zset = 'ZREM', set = 'SREM', hash = 'HDEL'}
return finish_tasks(each_task(2, nil, function(at)
  local next_at, outcome, places, copy = read_places(at + 1)
  if outcome then return outcome, nil, next_at end
  if redis.sha1hex(copy) ~= ARGV[at] then return CHANGED, nil, next_at end
  local writes, more = {}, hooks.remove(places)
  if not more then return CHANGED, nil, next_at end
  for number, place in ipairs(places) do
    local kind, key, member = unpack(place)
    if HEAD[kind] and not in_list(key, member, HEAD[kind]) and number == 1 then
      return LEFT, nil, next_at
    end
    writes[number] = HEAD[kind] and {'LREM', key, HEAD[kind], member}
      or kind == 'key' and {'DEL', key} or {REMOVE[kind], key, member}
  end
  for _, write in ipairs(more) do writes[#writes + 1] = write end
  return DONE, writes, next_at
end))
