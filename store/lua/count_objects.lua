#!lua flags=no-writes
-- Returns {used, unused}: how many objects have a holder, and how many are to be deleted.
local call = require("call")
local keys = require("keys")

return call.run(function()
  local unused = redis.call("ZCARD", keys.unused_objects)
  return { used = math.max(redis.call("HLEN", keys.object_uses) - unused, 0), unused = unused }
end)
