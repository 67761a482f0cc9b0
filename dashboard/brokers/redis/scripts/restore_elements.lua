-- Pushes elements from the trash back.
-- KEYS[1]    the list
-- ARGV[2]    LPUSH or RPUSH
-- ARGV[3..]  the elements
-- Returns their outcomes.
for at = 3, #ARGV do
  local error = error_of(redis.pcall(ARGV[2], KEYS[1], ARGV[at]))
  if error then return finish(error) end
  outcomes[#outcomes + 1] = DONE
end
return finish()
