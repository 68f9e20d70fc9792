-- What rides on a fence: stamps, the word that the attempt has made progress, and the number of the write.
-- A stamp is opaque, and stands in the journal's hash under "@" and its name. The field "@" counts them.
local attempts = require("attempts")
local call = require("call")
local keys = require("keys")
local suspects = require("suspects")

local stamps = {}

function stamps.is_field(field)
  return field:byte() == 64
end

function stamps.get(journal_key, name)
  return redis.call("HGET", journal_key, "@" .. name) or nil
end

-- How many of the hash's fields are no entries.
function stamps.fields(journal_key)
  return (redis.call("HGET", journal_key, "@") or -1) + 1
end

-- Once the script has succeeded, unless it has ended the lease.
function stamps.apply(attempt, fence)
  if not attempt.owner then
    return
  end
  if fence.writes then
    attempt.owner.writes = math.max(attempt.owner.writes or 0, fence.writes.sent)
    attempts.save(attempt)
  end
  if fence.progress then
    suspects.clear(attempt)
  end
  if fence.stamps and call.format > 1 then
    local key, added = keys.journal .. (attempt.run_id or attempt.attempt_id), 0
    for name, text in pairs(fence.stamps) do
      added = added + redis.call("HSET", key, "@" .. name, text)
    end
    if added > 0 then
      redis.call("HINCRBY", key, "@", added)
    end
  end
end

return stamps
