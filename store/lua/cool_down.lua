#!lua flags=allow-oom
-- Starts no attempt of the owner's definition for a while, anywhere.
-- Args: fence, duration.
local call = require("call")
local leases = require("leases")
local limiters = require("limiters")

return call.run(function(args)
  local name = leases.fence(args.fence).subagent_name
  local limiter = limiters.load(name)
  limiter.cool_until = math.max(limiter.cool_until or 0, call.now + args.duration)
  limiters.save(name, limiter)
end)
