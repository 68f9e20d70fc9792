#!lua flags=allow-oom
-- Starts no attempt of the owner's definition for a while, anywhere.
-- Args: fence, duration.
local call = require("call")
local leases = require("leases")
local limiters = require("limiters")

return call.run(function(args)
  limiters.cool(leases.fence(args.fence).subagent_name, args.duration)
end)
