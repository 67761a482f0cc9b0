-- Shared by the scripts that discard and restore any framework's tasks, after tasks.lua.
-- A task is some places, each a kind, a key and a member, as `Place` in changes.py has them.
-- Its copy is the MessagePack of a list of {kind, key, member, content}, for those that exist.
-- The trash stores copies, so their form may be added to but never changed.
local MAX_MEMBERS = 3000
local PUSH = {['left-list'] = 'LPUSH', ['right-list'] = 'RPUSH'}
local HEAD = {['left-list'] = -1, ['right-list'] = 1}
local SIZE = {hash = 'HLEN', set = 'SCARD', zset = 'ZCARD', list = 'LLEN', stream = 'XLEN'}

-- An adapter may replace these. Each is given a task's places, only reads, and returns commands to
-- run after the task's own. `remove` may return nil to leave the task, as changed. `restore` may
-- edit the places, but not their order; one that it marks `is_dropped` is not put back.
local hooks = {remove = function() return {} end, restore = function() return {} end}

-- Redis may give the fields of a hash in another order each time.
local function sorted_hash(key)
  local flat, names, values, sorted = redis.call('HGETALL', key), {}, {}, {}
  for at = 1, #flat, 2 do names[#names + 1], values[flat[at]] = flat[at], flat[at + 1] end
  table.sort(names)
  for at, name in ipairs(names) do sorted[2 * at - 1], sorted[2 * at] = name, values[name] end
  return sorted
end

-- Returns {type, value}, nil if there is no such key, or false if it is too large.
local function whole_key(key)
  local kind, value = redis.call('TYPE', key).ok, nil
  if kind == 'none' then return nil end
  local size = SIZE[kind] and redis.call(SIZE[kind], key) or 1
  if size > MAX_MEMBERS then return false end
  spend(4 + size)
  if kind == 'hash' then value = sorted_hash(key)
  elseif kind == 'zset' then value = redis.call('ZRANGE', key, 0, -1, 'WITHSCORES')
  elseif kind == 'list' then value = redis.call('LRANGE', key, 0, -1)
  elseif kind == 'stream' then value = redis.call('XRANGE', key, '-', '+')
  elseif kind == 'set' then value = redis.call('SMEMBERS', key) table.sort(value)
  else value = redis.call('GET', key) end
  return {kind, value}
end

-- Returns nil if the place is empty. An element is assumed to be in its list, as a search is slow.
local function content_of(kind, key, member)
  if kind == 'key' then return whole_key(key) end
  if kind == 'zset' then return redis.call('ZSCORE', key, member) or nil end
  if kind == 'hash' then return redis.call('HGET', key, member) or nil end
  return (PUSH[kind] or redis.call('SISMEMBER', key, member) == 1) and '' or nil
end

-- ARGV[at] is the number of places, and they follow.
-- Returns the next `at`, and either an outcome, or nil with the places that exist and their copy.
local function read_places(at)
  local next_at, places = at + 1 + 3 * ARGV[at], {}
  for first = at + 1, next_at - 1, 3 do
    local content = content_of(ARGV[first], ARGV[first + 1], ARGV[first + 2])
    spend(2)
    if content == false then return next_at, TOO_LARGE end
    if content then places[#places + 1] = {ARGV[first], ARGV[first + 1], ARGV[first + 2], content}
    elseif first == at + 1 then return next_at, LEFT end
  end
  local copy = cmsgpack.pack(places)
  spend(#copy / 100)
  return next_at, nil, places, copy
end

local function finish_tasks(result)
  outcomes[1] = result[1]
  return finish(result[2])
end
