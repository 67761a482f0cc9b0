-- What a discard and a restore do beyond taking and putting back a task's places.
local function starts_with(key, start)
  return key:sub(1, #start) == start
end

function hooks.remove(places)
  local holder, id, writes = places[1][2], places[1][3], {}
  if not is_known then return nil end
  for _, place in ipairs(places) do
    -- Its siblings have ended since it was copied, so its parent would wait for ever.
    if place[1] == 'set' and redis.call('SCARD', place[2]) == 1 then return nil end
    if starts_with(place[2], root .. 'de:') and place[4][2] ~= id then return nil end
  end
  if redis.call('EXISTS', root .. id) == 1 then
    announce(writes, 'removed', id, holder:sub(#root + 1))
  end
  return writes
end

function hooks.restore(places)
  local holder, writes, has_successor = places[1], {}, false
  if holder[1] ~= 'zset' then holder[2] = waiting_list() end
  for _, place in ipairs(places) do
    local kind, key = place[1], place[2]
    -- A parent that has gone on without it cannot be made to wait again.
    if kind == 'set' then place.is_dropped = redis.call('EXISTS', key) == 0 end
    -- A newer task that has taken its deduplication id keeps that.
    if starts_with(key, root .. 'de:') then has_successor = redis.call('EXISTS', key) == 1 end
    if starts_with(key, root .. 'de:') or starts_with(key, root .. 'dn:') then
      place.is_dropped = has_successor
    end
  end
  if holder[2] == root .. 'delayed' then
    if not is_paused then wake_when_due(writes, tonumber(holder[4])) end
  elseif (holder[1] ~= 'zset' or holder[2] == root .. 'prioritized') and may_start() then
    wake(writes)
  end
  return writes
end
