#!lua flags=allow-oom
-- Stops or resumes the claiming of a definition's attempts. Those that run go on.
-- Args: name, paused.
local call = require("call")
local gates = require("gates")

return call.run(function(args)
  local gate = gates.load(args.name)
  gate.paused = args.paused or nil
  gates.save(args.name, gate)
  if not args.paused then
    gates.ring(args.name)
  end
end)
