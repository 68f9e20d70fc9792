#!lua flags=no-writes
-- One of an attempt's texts: its input, its traceback or its artifact.
-- Args: attempt_id, field. Returns {is_packed}, with the text attached if there is one.
local attempts = require("attempts")
local call = require("call")
local keys = require("keys")

return call.run(function(args)
  local id, artifact = args.attempt_id, attempts.find(args.attempt_id).artifact
  if args.field == "artifact" then
    return call.attach({ is_packed = artifact and artifact.is_packed }, redis.call("GET", keys.artifact .. id))
  end
  return call.attach({}, redis.call("HGET", keys.content .. id, args.field))
end)
