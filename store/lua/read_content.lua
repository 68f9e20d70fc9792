#!lua flags=no-writes
-- One of an attempt's texts: its input, its traceback or its artifact.
-- Args: attempt_id, field. Returns an empty table, with the text attached if there is one.
local attempts = require("attempts")
local call = require("call")
local keys = require("keys")

return call.run(function(args)
  local id = attempts.find(args.attempt_id).attempt_id
  if args.field == "artifact" then
    return call.attach({}, redis.call("GET", keys.artifact .. id))
  end
  return call.attach({}, redis.call("HGET", keys.content .. id, args.field))
end)
