#!lua flags=allow-oom
-- Forgets the objects that the caller has deleted, and gives it a share of those that are due. None of those can be
-- held any more, and each is due again in a while, in case the caller dies.
-- Args: deleted. Returns the names.
local call = require("call")
local keys = require("keys")
local settings = require("settings")

local PAGE = 100

return call.run(function(args)
  for _, name in ipairs(args.deleted) do
    if redis.call("HEXISTS", keys.object_uses, name) == 0 then -- or else a late upload has made it again
      redis.call("ZREM", keys.unused_objects, name)
    end
  end
  local names = redis.call("ZRANGE", keys.unused_objects, "-inf", call.now, "BYSCORE", "LIMIT", 0, PAGE)
  for _, name in ipairs(names) do
    redis.call("HDEL", keys.object_uses, name)
    redis.call("ZADD", keys.unused_objects, call.now + 3 * settings.lease, name)
  end
  return names
end)
