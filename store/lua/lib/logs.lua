-- A log is a list of opaque entries that only grows, so an offset in it is good for as long as it is kept.
-- Its id is "transcript:<name>", "system:<name>" or "summary:<name>". Once it is idle, its oldest entries move into
-- chunks.
local idle = require("idle")
local keys = require("keys")
local objects = require("objects")

local logs = {}

function logs.key(id)
  local kind, name = id:match("^(%a+):(.*)$")
  return (kind == "system" and keys.system or kind == "summary" and keys.summary or keys.transcript) .. name
end

-- How many entries are in chunks.
function logs.archived(id)
  return tonumber(redis.call("ZRANGE", keys.chunks .. id, -1, -1, "WITHSCORES")[2] or 0)
end

function logs.length(id)
  return logs.archived(id) + redis.call("LLEN", logs.key(id))
end

-- Returns the span of the new entries, {id, first, stop}, if there are any.
function logs.append(id, texts)
  if not texts[1] then
    return nil
  end
  local first = logs.length(id)
  for _, text in ipairs(texts) do
    redis.call("RPUSH", logs.key(id), text)
    objects.hold(id, text)
  end
  idle.touch(id)
  return { id, first, first + #texts }
end

function logs.remove(id)
  if redis.call("UNLINK", logs.key(id), keys.chunks .. id) > 0 then
    idle.forget(id)
    objects.drop_all(id)
  end
end

return logs
