#!lua flags=allow-oom
-- Notes the intent to upload objects. Each is due to be deleted, unless a script comes to hold it first.
-- Args: names, uploads (those of them that an earlier try has noted).
local call = require("call")
local keys = require("keys")
local settings = require("settings")

-- Longer than the slowest upload that is waited for.
local LEAST_MS = 600000

return call.run(function(args)
  for _, name in ipairs(args.names) do
    if redis.call("HINCRBY", keys.object_uses, name, 0) == 0 then
      redis.call("ZADD", keys.unused_objects, call.now + math.max(settings.blob_grace, LEAST_MS), name)
    end
  end
end)
