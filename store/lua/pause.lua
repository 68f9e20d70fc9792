#!lua flags=allow-oom
-- Stops or resumes the dequeuing of a definition's attempts. Those that run go on.
-- Args: name, paused.
local call = require("call")
local limiters = require("limiters")

return call.run(function(args)
  local limiter = limiters.load(args.name)
  limiter.paused = args.paused or nil
  limiters.save(args.name, limiter)
  if not args.paused then
    limiters.wake_workers(args.name)
  end
end)
