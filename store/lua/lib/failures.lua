-- The index of failed attempts, by when they failed. Jobs and turns each have one.
-- A member is "<attempt> <name> <error type>", so that failures can be grouped without reading their records.
-- Format 1 stores no error type, and does not keep this index. lib/reindexing.lua makes up for that.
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
end

function failures.remove(attempt)
  redis.call("ZREM", failures.key(attempt.kind), member_of(attempt))
end

return failures
