#!lua flags=allow-oom
-- Marks a new namespace with the stored format.
-- Args: format. Returns the namespace's format.
local call = require("call")
local keys = require("keys")

return call.run(function(args)
  redis.call("HSETNX", keys.meta, "format", args.format)
  return tonumber(redis.call("HGET", keys.meta, "format"))
end)
