-- Destroys a group once little is pending, as Redis frees pending entries on its main thread.
-- KEYS[1]  the stream
-- ARGV[1]  the group
-- ARGV[2]  the position that the trash has. From there it would read all later entries again.
-- Returns its XINFO GROUPS and its pending entries; or nothing, having changed nothing.
local stream, name, most = KEYS[1], ARGV[1], 500
if redis.call('XPENDING', stream, name, '-', ARGV[2], 1)[1] then return nil end
local held = redis.call('XPENDING', stream, name, '-', '+', most)
if #held == most then return nil end
for _, info in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
  if info[2] == name then
    -- A full Redis 6.2 refuses XGROUP as a script's first write. No entry has the id 0-0.
    redis.pcall('XACK', stream, name, '0-0')
    redis.call('XGROUP', 'DESTROY', stream, name)
    return {info, held}
  end
end
