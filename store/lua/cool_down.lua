#!lua flags=allow-oom
-- Starts no attempt of the owner's definition for a while, anywhere.
-- Args: fence, duration.
local call = require("call")
local gates = require("gates")
local leases = require("leases")

return call.run(function(args)
  local name = leases.fence(args.fence).subagent_name
  local gate = gates.load(name)
  gate.cool_until = math.max(gate.cool_until or 0, call.now + args.duration)
  gates.save(name, gate)
end)
