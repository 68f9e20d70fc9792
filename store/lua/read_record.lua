#!lua flags=no-writes
-- Args: attempt_id. Returns its record.
local attempts = require("attempts")
local call = require("call")
local views = require("views")

return call.run(function(args)
  return views.record(attempts.find(args.attempt_id))
end)
