#!lua flags=allow-oom
-- Puts one chunk in place of a log's oldest entries. With no chunk, the one entry becomes a chunk as it is.
-- Args: id, claim, first, count, chunk. A count of 0 ends the work on this log.
-- Returns whether the caller may go on, which it may not once the log is in use again.
local call = require("call")
local idle = require("idle")
local keys = require("keys")
local logs = require("logs")
local objects = require("objects")

return call.run(function(args)
  local id = args.id
  if not idle.is_claimed(id, args.claim) then
    return false
  elseif args.count == 0 then
    idle.forget(id)
  elseif logs.archived(id) == args.first then -- or else this is a repeat
    local texts = redis.call("LPOP", logs.key(id), args.count)
    for _, text in ipairs(args.chunk and texts or {}) do
      objects.drop(id, text)
    end
    local chunk = ("%d "):format(args.first) .. (args.chunk or texts[1])
    redis.call("ZADD", keys.chunks .. id, args.first + args.count, chunk)
    objects.hold(id, args.chunk)
  end
  return true
end)
