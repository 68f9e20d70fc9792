-- The indexes of failed attempts. Jobs and turns each have one by time, and each error type has one by sequence.
-- A member of the former is "<attempt> <name> <error type>", so that grouping failures reads no record.
-- Format 1 stores no error type, and does not keep these indexes. lib/reindexing.lua makes up for that.
local keys = require("keys")

local failures = {}

function failures.key(kind)
  return keys.failures .. (kind == "turn" and "turn" or "job")
end

local function member_of(attempt)
  return ("%s %s %s"):format(attempt.attempt_id, attempt.subagent_name, attempt.error_type or "")
end

-- Returns the attempt's id, its name and its error type.
function failures.parse(member)
  return member:match("^(%S+) ([^ ]+) (.*)$")
end

function failures.add(attempt)
  redis.call("ZADD", failures.key(attempt.kind), attempt.terminal_at, member_of(attempt))
  redis.call("ZADD", keys.by_error .. (attempt.error_type or ""), attempt.sequence, attempt.attempt_id)
end

function failures.remove_member(kind, member)
  local id, _, error_type = failures.parse(member)
  redis.call("ZREM", failures.key(kind), member)
  redis.call("ZREM", keys.by_error .. error_type, id)
end

function failures.remove(attempt)
  failures.remove_member(attempt.kind, member_of(attempt))
end

return failures
