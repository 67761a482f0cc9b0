-- The start of every script that changes tasks. Such a script ends with `return each_task(...)`.
local DONE, LEFT, CHANGED = 'd', 'g', 'c'  -- outcomes; an adapter may add letters of its own
local spent, BUDGET = 0, 2500  -- in about microseconds
local allowed = {}

-- Counts work toward the point at which the script leaves the rest of its batch for the next.
local function spend(microseconds)
  spent = spent + microseconds
end

-- Whether a sorted set has the member, with the score that was previewed.
local function has_score(key, member, score)
  local now = redis.call('ZSCORE', key, member)
  return now and tonumber(now) == tonumber(score)
end

-- Whether a list has the element. `from` is 1 to search from the left, and -1 from the right.
local function in_list(key, element, from)
  local index, length = redis.call('LPOS', key, element, 'RANK', from), redis.call('LLEN', key)
  spend((not index and length or from == 1 and index or length - index) / 10)
  return index and true
end

-- Redis 6.2 cannot be asked about rights, so there a command is tried with arguments that make it
-- do nothing. A push, SADD and DEL have none, which is why adding must come before removing.
local HARMLESS = {HSET = {'', '', ''}, ZADD = {'x', ''}, SET = {'', 'x'}, XADD = {'x', '', ''},
  EXPIRE = {'x'}, PEXPIREAT = {'x'}, LREM = {'x', ''}, ZREM = {'\0'}, SREM = {'\0'}, HDEL = {'\0'}}

local function may_run(write)
  if redis.acl_check_cmd then return redis.acl_check_cmd(unpack(write)) end
  local reply = HARMLESS[write[1]] and redis.pcall(write[1], write[2], unpack(HARMLESS[write[1]]))
  local error = type(reply) == 'table' and reply.err or ''
  if error:find('OOM') then redis.call(write[1], write[2], unpack(HARMLESS[write[1]])) end
  return not (error:find("can't") or error:find('nknown Redis'))
end

-- A script does not roll back, so all of a task's rights are checked before its first write.
local function write_all(writes)
  for _, write in ipairs(writes) do
    local right = write[1] .. ' ' .. write[2]
    if not allowed[right] then
      if not may_run(write) then return 'this user may not run ' .. write[1] .. ' on that key' end
      allowed[right] = true
      spend(2)
    end
  end
  for _, write in ipairs(writes) do redis.call(unpack(write)) end
  spend(2 * #writes)
end

local function handle_one(handle, at)
  local outcome, writes, next_at = handle(at)
  return write_all(writes or {}), outcome, next_at
end

-- Calls `handle(at)` for each task, whose `width` arguments begin at ARGV[at]. That only reads. It
-- returns an outcome, the commands that make the change, and where `width` is nil the next `at`.
-- Returns the outcomes as far as it came, and Redis's error or ''.
local function each_task(first, width, handle)
  local outcomes, at, problem = {}, first, nil
  while at <= #ARGV and spent < BUDGET do
    local ran, error, outcome, next_at = pcall(handle_one, handle, at)
    problem = not ran and type(error) == 'table' and error.err or error
    if problem then break end
    outcomes[#outcomes + 1], at = outcome, next_at or at + width
    spend(4)
  end
  return {table.concat(outcomes), problem or ''}
end
