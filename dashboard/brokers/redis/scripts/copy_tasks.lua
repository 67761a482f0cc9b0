-- Reads all that tasks consist of. It may read only the first few.
-- KEYS[1]    any key in their slot
-- ARGV[2..]  for each task, its previewed score or '', and its places as `read_places` takes them
-- Returns their outcomes, an error or '', and for each that is done: its copy, and the
-- milliseconds that each place in the copy has left, or -1.
local copies = {}
local result = each_task(2, nil, function(at)
  local next_at, outcome, places, copy = read_places(at + 1)
  if outcome then return outcome, nil, next_at end
  if places[1][1] == 'zset' and ARGV[at] ~= '' and tonumber(places[1][4]) ~= tonumber(ARGV[at]) then
    return CHANGED, nil, next_at
  end
  local lives = {}
  for number, place in ipairs(places) do
    lives[number] = place[1] == 'key' and redis.call('PTTL', place[2]) or -1
  end
  copies[#copies + 1] = {copy, lives}
  return DONE, nil, next_at
end)
return {result[1], result[2], copies}
