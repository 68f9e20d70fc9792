#!lua flags=allow-oom
-- Gives an attempt up, to run again after a delay.
-- Args: fence, delay, traceback, is_free (it asked for a cooldown, which uses up no retry).
local call = require("call")
local content = require("content")
local leases = require("leases")
local ready = require("ready")
local recovery = require("recovery")

return call.run(function(args)
  local attempt = leases.fence(args.fence)
  if not args.is_free then
    attempt.retries_used = (attempt.retries_used or 0) + 1
    content.put(attempt, "traceback", args.traceback)
  end
  if recovery.disown(attempt, "retry") then
    ready.defer(attempt, args.is_free and "cooldown" or "retry", call.now + args.delay)
  end
end)
